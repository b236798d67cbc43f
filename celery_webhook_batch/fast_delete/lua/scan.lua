-- Reads one part of a task list, going towards the tail, and returns the candidates: the entries
-- that may match. The part starts at an anchor, which is an entry that an earlier call returned.
--
-- KEYS: the list.
-- ARGV:
--   1. the most entries in the part
--   2. the bytes after which the part ends
--   3. how many entries to read with each LRANGE
--   4. the anchor's position, or 0 to start at the list's head
--   5. the list's length when the anchor had that position
--   6. the anchor's bytes
--   7. 1 to start after the anchor, or 0 to start with it
--   8. a text whose absence makes any entry a candidate, or ''
--   then the texts whose presence makes an entry a candidate; with none, every entry is one
-- Replies with nil if the anchor is gone. Otherwise it replies with a list:
--   1. the list's length
--   2. the position of the part's first entry
--   3, 4. how many entries, and how many bytes, the part has
--   5, 6. the position and bytes of the part's last entry that is no candidate, or 0 and ''
--   7. the next unread entry, or ''
--   then the position and the bytes of each candidate
--@include _locate

local max_entries, max_bytes, step = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local top, old_length, anchor, after, mark = tonumber(ARGV[4]), tonumber(ARGV[5]), unpack(ARGV, 6, 8)
local needles = {unpack(ARGV, 9)}
local find = string.find

local function is_candidate(entry)
  for i = 1, #needles do
    if find(entry, needles[i], 1, true) then return true end
  end
  return #needles == 0 or (mark ~= '' and not find(entry, mark, 1, true))
end

-- Reads `step` entries and one more, so that the entry at which the next part starts is known too.
local function read(from)
  return range(from, math.max(from - step, 1))
end

local entries
if top == 0 then
  top = length
else
  -- Usually the anchor is in its place, or a little nearer the tail since workers popped tasks.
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
    if top - position >= max_entries or bytes >= max_bytes then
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
  if position > 0 and (top - position >= max_entries or bytes >= max_bytes) then
    if reply[7] == '' then reply[7] = redis.call('LINDEX', list, index(position)) end
    break
  end
  entries = nil
end
reply[3], reply[4] = top - position, bytes
return reply
