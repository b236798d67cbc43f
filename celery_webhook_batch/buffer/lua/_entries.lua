-- Functions that read entries. An entry is an event as Redis stores it: see base/entries.py.

local function split_lines(text)
  local lines, from = {}, 1
  repeat
    local stop = string.find(text, '\n', from, true) or #text + 1
    lines[#lines + 1] = string.sub(text, from, stop - 1)
    from = stop + 1
  until from > #text
  return lines
end

-- Return `<event id>.<generation>`, which identifies the event log's delivery that an entry came
-- from. Return nil if the entry did not come from the event log.
local function delivery_ref_of(entry)
  local ref = string.match(entry, '^\1[^\2]-(evt_[^ \2]+)')
  if ref then return ref end
  -- In stored format 2 the heading had the row's number, so the id is read from the event's JSON.
  local generation, id = string.match(entry, '^\1[^r\2]*r%d+(%.%d+)[^\2]*\2{"id":"(evt_[^"]+)"')
  return id and id .. generation
end
