-- Unlinks an endpoint's set of idempotency keys if all of them have expired. Redis then frees the
-- memory in the background.
--
-- Replies 'done', or 'alive' if the last key is not due to expire yet.
--@include _app

if (tonumber(redis.call('ZSCORE', seen_index_key, app_id)) or now) > now then
  return reply('alive')
end
if redis.call('ZCOUNT', seen_key, string.format('(%.0f', now), '+inf') == 0 then
  redis.call('UNLINK', seen_key)
end
redis.call('ZREM', seen_index_key, app_id)
return reply('done')
