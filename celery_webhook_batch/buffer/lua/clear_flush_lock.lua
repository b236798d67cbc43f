-- Releases the debounce lock, and has recovery look at the app as soon as it is free.
-- ARGV 3: how long the lock may still last (ms).
--@include _common

local linger_ms = tonumber(ARGV[3])

run_even_if_full()
if redis.call('PTTL', lock) > linger_ms then
  redis.call('PEXPIRE', lock, linger_ms)
  redis.call('ZADD', index, 'XX', now + linger_ms, app)
end
-- No message is known to be on its way, so the next announcement is no repeat.
drop('announced')
return false
