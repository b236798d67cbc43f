-- Puts one block of a save file back, unless it has been put back already.
-- KEYS: the list, and the count of this file's blocks that are done.
-- ARGV: the block's number, 1 if its messages may never have left the list, then the messages.
-- Returns how many were pushed; the same again for a second copy of the last call.
local list, progress, number, unsure = KEYS[1], KEYS[2], tonumber(ARGV[1]), ARGV[2] == '1'

local done, last_count = string.match(redis.call('GET', progress) or '0 0', '(%d+) (%d+)')
if tonumber(done) >= number then return tonumber(done) == number and tonumber(last_count) or 0 end

local messages = {}
for i = 3, #ARGV do
  if not (unsure and redis.call('LPOS', list, ARGV[i])) then messages[#messages + 1] = ARGV[i] end
end
if #messages > 0 then redis.call('LPUSH', list, unpack(messages)) end
redis.call('SET', progress, number .. ' ' .. #messages, 'EX', 30 * 86400)
return #messages
