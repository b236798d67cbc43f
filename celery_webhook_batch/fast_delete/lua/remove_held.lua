-- Removes messages that workers have fetched and not acknowledged, so that the broker never
-- delivers them again. For a move, it also pushes a replacement for each to the front of a queue.
--
-- KEYS:
--   1. kombu's hash of unacknowledged messages
--   2. kombu's sorted set of the times at which they were fetched
--   3. a receipt, which keeps the reply so that a repeat of this call returns it and does nothing
--   4. for a move, the destination list
-- ARGV:
--   1. the number of messages
--   then the delivery tag of each message, newest first
--   then, for a move, the replacement of each message
-- Replies with a string that has a digit for each message: 1 if it was removed, 0 if it was gone.
local held, index, receipt, target = unpack(KEYS)
local earlier_reply = redis.call('GET', receipt)
if earlier_reply then return earlier_reply end

-- The first write is a deletion, since a Redis at maxmemory allows or refuses a whole script by its
-- first write.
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
