-- Reading entries.

local function split_lines(text)
  local lines, from = {}, 1
  repeat
    local stop = string.find(text, '\n', from, true) or #text + 1
    lines[#lines + 1] = string.sub(text, from, stop - 1)
    from = stop + 1
  until from > #text
  return lines
end

-- The row of the event log that an entry came from, if it did: `<event id>.<generation>`.
local function row_of(entry)
  local row = string.match(entry, '^\1[^\2]-(evt_[^ \2]+)')
  if row then return row end
  -- In format 2 the heading had the row's number.
  local generation, id = string.match(entry, '^\1[^r\2]*r%d+(%.%d+)[^\2]*\2{"id":"(evt_[^"]+)"')
  return id and id .. generation
end
