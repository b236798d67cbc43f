-- Reads one window of a list towards its tail, and returns the entries that may match.
-- ARGV: the most entries, the most bytes, how many entries to read at once,
--       the anchor (position or 0 for the head, the list's length then, bytes, 1 to start after it),
--       a mark whose absence makes any entry a candidate or '', then the needles (none: all match).
-- Returns nothing if the anchor is gone. Otherwise: length, first position, entries and bytes read,
-- the last non-candidate (position, bytes), the next unread entry or '', and each candidate's
-- position and bytes.
--@include _locate

local most, budget, step = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local top, old_length, anchor, after, mark = tonumber(ARGV[4]), tonumber(ARGV[5]), unpack(ARGV, 6, 8)
local needles = {unpack(ARGV, 9)}
local find = string.find

local function is_candidate(entry)
  for i = 1, #needles do
    if find(entry, needles[i], 1, true) then return true end
  end
  return #needles == 0 or (mark ~= '' and not find(entry, mark, 1, true))
end

-- The window is read with one more entry, which is where the next will start.
local function read(from)
  return range(from, math.max(from - step, 1))
end

local entries
if top == 0 then
  top = length
else
  -- Usually the anchor is in its place, or workers have drawn it a little towards the tail.
  local start, found = math.min(top, length), nil
  entries = start > 0 and read(start) or {}
  for i = 1, #entries do
    if entries[i] == anchor then found = start - i + 1 break end
  end
  top = found or locate(anchor, top, old_length)
  if not top then return false end
  if after == '1' then top = top - 1 end
  entries = found and top > start - #entries and {unpack(entries, start - top + 1)} or nil
end

local reply, position, bytes = {length, top, 0, 0, 0, '', ''}, top, 0
while position > 0 do
  entries = entries or read(position)
  for i = 1, #entries do
    local entry = entries[i]
    if top - position >= most or bytes >= budget then
      reply[7] = entry
      break
    end
    if is_candidate(entry) then
      reply[#reply + 1] = position
      reply[#reply + 1] = entry
    else
      reply[5], reply[6] = position, entry
    end
    position, bytes = position - 1, bytes + #entry
  end
  if position > 0 and (top - position >= most or bytes >= budget) then
    if reply[7] == '' then reply[7] = redis.call('LINDEX', list, index(position)) end
    break
  end
  entries = nil
end
reply[3], reply[4] = top - position, bytes
return reply
