-- Removes messages that workers hold, so that the broker never delivers them again.
-- KEYS: kombu's hash and index of them; a receipt that lets a second copy of this call give the
--       first one's answer; and for a move, the list that takes them.
-- ARGV: how many; their delivery tags, newest first; and for a move, the new bytes of each.
-- Returns a 1 or 0 for each.
local held, index, receipt, target = unpack(KEYS)
local earlier = redis.call('GET', receipt)
if earlier then return earlier end

-- A deletion comes first: a full Redis judges a script by its first write.
redis.call('DEL', receipt)
local count, flags = tonumber(ARGV[1]), {}
for i = 1, count do
  local tag = ARGV[1 + i]
  if target and redis.call('HEXISTS', held, tag) == 1 then
    redis.call('RPUSH', target, ARGV[1 + count + i])
  end
  redis.call('ZREM', index, tag)
  flags[i] = redis.call('HDEL', held, tag)
end
local answer = table.concat(flags)
redis.pcall('SET', receipt, answer, 'PX', 60000)
return answer
