-- Removes exactly the given entries of one window, if they are still there.
-- KEYS: the list, and a receipt that lets a second copy of this call give the first one's answer;
--       and for a move, the list that takes them.
-- ARGV: the call's number, the list's length when it was read, then each entry's position and bytes,
--       head first; and for a move, the new bytes of each.
-- Returns "<number> <how far the entries had moved> <length now> <a 1 or 0 for each entry>".
--@include _locate

local receipt, number, old_length = KEYS[2], tonumber(ARGV[1]), tonumber(ARGV[2])
local TOMBSTONE = '\0fast-delete' -- No JSON starts with a NUL.
local target = KEYS[3]
local count = (#ARGV - 2) / (target and 3 or 2)

local earlier = redis.call('GET', receipt)
if earlier and tonumber(string.match(earlier, '^%d+')) >= number then return earlier end

local first, last = tonumber(ARGV[3]), tonumber(ARGV[2 * count + 1])
local top = locate(ARGV[4], first, old_length)
local shift, flags, doomed = top and top - first or 0, {}, {}
local distance = top and math.min(top, length - top)
-- Each LINDEX walks the list from an end, so deep inside one LRANGE is cheaper.
local span = top and count > 1 and count * (distance + 2000) > (first - last) * 1500
  and range(top, math.max(last + shift, 1))
for i = 1, count do
  local position, entry = ARGV[2 * i + 1] + shift, ARGV[2 * i + 2]
  local there = top and (i == 1 or (span and span[top - position + 1] == entry)
    or (not span and is_at(position, entry)))
  flags[i] = there and '1' or '0'
  if there then doomed[#doomed + 1] = position end
end

-- A deletion comes first: a full Redis judges a script by its first write.
redis.call('DEL', receipt)
local gone = #doomed
if target and gone > 0 then
  redis.call('LREM', receipt, 1, TOMBSTONE) -- See below.
  for i = count, 1, -1 do
    if flags[i] == '1' then redis.call('LPUSH', target, ARGV[2 + 2 * count + i]) end
  end
end
if gone > 0 and doomed[1] == length and doomed[gone] == length - gone + 1 then
  redis.call('LTRIM', list, gone, -1)
elseif gone > 0 and doomed[1] == gone then
  redis.call('LTRIM', list, 0, -gone - 1)
elseif gone > 0 then
  local from_head = length - doomed[gone] < doomed[1]
  -- Fails now, before any tombstone is written, if an ACL forbids LREM.
  redis.call('LREM', receipt, 1, TOMBSTONE)
  for i = 1, gone do redis.call('LSET', list, index(doomed[i]), TOMBSTONE) end
  redis.call('LREM', list, from_head and gone or -gone, TOMBSTONE)
end
local answer = table.concat({number, shift, length - gone, table.concat(flags)}, ' ')
redis.pcall('SET', receipt, answer, 'PX', 60000)
return answer
