-- Releases the debounce lock, and has recovery look at the app as soon as it is free.
-- Arguments: linger_ms, for which the lock may still last.
--@include _app

local linger_ms = args.linger_ms

run_even_if_full()
if redis.call('PTTL', lock_key) > linger_ms then
  redis.call('PEXPIRE', lock_key, linger_ms)
  redis.call('ZADD', index_key, 'XX', now + linger_ms, app_id)
end
-- No message is known to be on its way, so the next announcement is no repeat.
clear_state('announced')
return reply('done')
