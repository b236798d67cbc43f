-- Erases an app. An attempt in flight is told so when it settles, and writes nothing.
-- Replies 'done' with events, how many were erased.
--@include _batch

local batch = read_batch()
local count = redis.call('LLEN', events_key) + (batch and batch.count or 0) + number('dead_events')
redis.call('UNLINK', state_key, events_key, batch_key, lock_key, arrivals_key, pace_key, dead_key,
  log_key, seen_key)
redis.call('ZREM', index_key, app_id)
redis.call('ZREM', seen_index_key, app_id)
if batch and batch.token then
  redis.call('SADD', purged_key, batch.token)
  redis.call('EXPIRE', purged_key, 86400)
end
return reply('done', {events = count})
