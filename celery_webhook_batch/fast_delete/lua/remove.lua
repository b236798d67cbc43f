-- Removes the given entries from a task list, if they are still there. For a move, it also pushes
-- a replacement for each removed entry to another list. The entries were read by scan.lua.
-- The first entry shows how far the others have shifted, so if it is gone nothing is removed.
--
-- KEYS:
--   1. the list
--   2. a receipt, which keeps the reply so that a repeat of this call returns it and does nothing
--   3. for a move, the destination list
-- ARGV:
--   1. the call's number, which rises with each call that uses the same receipt
--   2. the list's length when the positions were last known
--   3. 1 if the part of the list from the first entry to the last is small enough to read, or 0
--   then the position and the bytes of each entry, from the head towards the tail
--   then, for a move, the replacement of each entry
-- Replies with one string of four parts, separated by spaces: the call's number, how far the
-- entries had shifted, the list's new length, and a digit for each entry (1 if it was removed).
--@include _locate

local receipt, number, old_length = KEYS[2], tonumber(ARGV[1]), tonumber(ARGV[2])
local is_compact = ARGV[3] == '1'
-- Redis cannot delete by index, so entries are overwritten with this value, which LREM then
-- removes. No real message equals it, since no JSON starts with a NUL.
local TOMBSTONE = '\0fast-delete'
local target = KEYS[3]
local count = (#ARGV - 3) / (target and 3 or 2)

local earlier = redis.call('GET', receipt)
if earlier and tonumber(string.match(earlier, '^%d+')) >= number then return earlier end

local first, last = tonumber(ARGV[4]), tonumber(ARGV[2 * count + 2])
local top = locate(ARGV[5], first, old_length)
local shift, flags, to_remove = top and top - first or 0, {}, {}
local distance = top and math.min(top, length - top)
-- Each LINDEX walks the list from an end, so deep inside the list a single LRANGE is cheaper.
local span = top and is_compact and count > 1
  and count * (distance + 2000) > (first - last) * 1500
  and range(top, math.max(last + shift, 1))
for i = 1, count do
  local position, entry = ARGV[2 * i + 2] + shift, ARGV[2 * i + 3]
  local is_there = top and (i == 1 or (span and span[top - position + 1] == entry)
    or (not span and is_at(position, entry)))
  flags[i] = is_there and '1' or '0'
  if is_there then to_remove[#to_remove + 1] = position end
end

-- The first write is a deletion, since a Redis at maxmemory allows or refuses a whole script by its
-- first write.
redis.call('DEL', receipt)
local removed = #to_remove
if target and removed > 0 then
  -- If an ACL forbids LREM, this fails before any entry is copied. Otherwise it does nothing.
  redis.call('LREM', receipt, 1, TOMBSTONE)
  for i = count, 1, -1 do
    if flags[i] == '1' then redis.call('LPUSH', target, ARGV[3 + 2 * count + i]) end
  end
end
-- A run of entries at the list's head or tail is simply trimmed off.
if removed > 0 and to_remove[1] == length and to_remove[removed] == length - removed + 1 then
  redis.call('LTRIM', list, removed, -1)
elseif removed > 0 and to_remove[1] == removed then
  redis.call('LTRIM', list, 0, -removed - 1)
elseif removed > 0 then
  local from_head = length - to_remove[removed] < to_remove[1]
  -- If an ACL forbids LREM, this fails before any entry is overwritten. Otherwise it does nothing.
  redis.call('LREM', receipt, 1, TOMBSTONE)
  for i = 1, removed do redis.call('LSET', list, index(to_remove[i]), TOMBSTONE) end
  redis.call('LREM', list, from_head and removed or -removed, TOMBSTONE)
end
local answer = table.concat({number, shift, length - removed, table.concat(flags)}, ' ')
redis.pcall('SET', receipt, answer, 'PX', 60000)
return answer
