-- Unlinks an app's idempotency keys once all have expired. Redis frees them in the background.
--@include _common

if (tonumber(redis.call('ZSCORE', seen_index, app)) or now) > now then return false end
if redis.call('ZCOUNT', seen, '(' .. string.format('%.0f', now), '+inf') == 0 then
  redis.call('UNLINK', seen)
end
redis.call('ZREM', seen_index, app)
return false
