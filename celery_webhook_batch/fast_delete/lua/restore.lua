-- Pushes messages from a save file to the end of a queue, except any that were restored before.
--
-- KEYS:
--   1. the queue's list
--   2. a bitmap, kept for 30 days, with a bit for each of the file's messages that was restored
-- ARGV: each message's number in the file and its bytes, oldest message first.
-- Replies with the number of messages that it pushed.
local list, restored = KEYS[1], KEYS[2]

local numbers, messages = {}, {}
for i = 1, #ARGV, 2 do
  if redis.call('GETBIT', restored, ARGV[i]) == 0 then
    numbers[#numbers + 1], messages[#messages + 1] = ARGV[i], ARGV[i + 1]
  end
end
if #messages == 0 then return 0 end
redis.call('LPUSH', list, unpack(messages))
for _, number in ipairs(numbers) do redis.call('SETBIT', restored, number, 1) end
redis.call('EXPIRE', restored, 30 * 86400)
return #messages
