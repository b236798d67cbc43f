-- Reads a few waiting events, and changes nothing.
-- ARGV 3: the position to start at, which draining does not move; or '' for the very start.
-- Returns the next position, the events, and at the very start the batch's id and events.
--@include _common

local from = math.max((tonumber(ARGV[3]) or num('taken')) - num('taken'), 0)
local page, bytes = {}, 0
repeat
  local some = redis.call('LRANGE', events, from + #page, from + #page + 7)
  for _, event in ipairs(some) do
    page[#page + 1], bytes = event, bytes + #event
  end
until #some == 0 or #page >= 256 or bytes >= 262144
local head = ARGV[3] == '' and redis.call('HMGET', batch, 'id', 'events') or {false, false}
return {num('taken') + from + #page, page, head[1], head[2]}
