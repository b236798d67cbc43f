-- Adds scheduled flushes to a Celery queue's due list, and decides which flush messages the caller
-- must publish so that a worker takes them. due_lists.py describes the keys.
--
-- KEYS: the list, its lease, and its count of optional messages.
-- Arguments:
-- - flushes: the list's new members.
-- - is_busy: the flushes have much to send, and should be spread over the worker processes.
-- - lease_ms: how long a message counts as on its way.
-- - share: how many listed flushes call for one more message.
-- - most_messages: the most messages for one call, and the most optional messages in `lease_ms`.
--
-- Replies 'added' with messages, the number to publish. Each message carries one of the first
-- flushes. Only the flush of a message that wakes a worker is left out of the list.
--@include _args
local list_key, lease_key, optional_key = unpack(KEYS)
local DAY_SECONDS = '86400'

local holder, wakes_a_worker = redis.call('GET', lease_key), false
if not holder then
  redis.call('SET', lease_key, 'message', 'PX', args.lease_ms)
  wakes_a_worker = true
elseif args.is_busy or holder == 'message' then
  -- No message is needed, but a few more let several worker processes share a few busy endpoints.
  local optional = redis.call('INCR', optional_key)
  if optional == 1 then redis.call('PEXPIRE', optional_key, args.lease_ms) end
  wakes_a_worker = optional < args.most_messages
end

local flushes, unlisted = args.flushes, wakes_a_worker and 1 or 0
local shares = 0
for i = unlisted + 1, #flushes, 1000 do
  local last = math.min(i + 999, #flushes)
  local length = redis.call('RPUSH', list_key, unpack(flushes, i, last))
  local length_before = length - (last - i + 1)
  if length_before == 0 then redis.call('EXPIRE', list_key, DAY_SECONDS) end
  shares = shares + math.floor(length / args.share) - math.floor(length_before / args.share)
end
return reply('added', {messages = math.min(unlisted + shares, args.most_messages)})
