-- Defines the form of every script's reply, and `now`: Redis's clock in milliseconds.

-- Build a reply: a tag that says what happened, followed by the fields' names and values. A field
-- whose value is false is left out.
local function reply(tag, fields)
  local flat = {tag}
  for name, value in pairs(fields or {}) do
    if value then
      flat[#flat + 1] = name
      flat[#flat + 1] = value
    end
  end
  return flat
end

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
