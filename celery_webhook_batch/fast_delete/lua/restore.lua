-- Puts messages of a save file back, except those that have been put back already.
-- KEYS: the list, and a bitmap of the file's messages that are done.
-- ARGV: each message's number and bytes, oldest first.
-- Returns how many were pushed.
local list, done = KEYS[1], KEYS[2]

local numbers, messages = {}, {}
for i = 1, #ARGV, 2 do
  if redis.call('GETBIT', done, ARGV[i]) == 0 then
    numbers[#numbers + 1], messages[#messages + 1] = ARGV[i], ARGV[i + 1]
  end
end
if #messages == 0 then return 0 end
redis.call('LPUSH', list, unpack(messages))
for _, number in ipairs(numbers) do redis.call('SETBIT', done, number, 1) end
redis.call('EXPIRE', done, 30 * 86400)
return #messages
