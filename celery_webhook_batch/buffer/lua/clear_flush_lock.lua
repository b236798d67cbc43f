-- Releases the debounce lock, and has the recovery sweep check the endpoint once the lock is free.
--
-- Arguments: linger_ms, how much longer the lock may last.
--
-- Replies 'done'.
--@include _app

local linger_ms = args.linger_ms

run_even_if_full()
if redis.call('PTTL', lock_key) > linger_ms then
  redis.call('PEXPIRE', lock_key, linger_ms)
  redis.call('ZADD', index_key, 'XX', now + linger_ms, app_id)
end
-- No flush message is known to be on its way, so the next lock's timeout need not be doubled.
clear_state('announced')
return reply('done')
