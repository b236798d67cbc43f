-- Deletes an endpoint's events and state from Redis. A worker that has an attempt in flight gets
-- the reply 'purged' when it acknowledges or releases, and writes nothing.
--
-- Replies 'done' with events, the number of events deleted.
--@include _wave
--@include _wave_changes

local wave, count = read_wave(), redis.call('LLEN', events_key) + state_number('dead_events')
count = count + (tonumber(redis.call('HGET', prepared_key, '#')) or 0)
for _, batch in ipairs(wave and read_batches(wave) or {}) do count = count + batch.count end
-- The event log's deliveries are counted in the database.
count = count - count_pending_deliveries()
redis.call('UNLINK', state_key, events_key, batch_key, lock_key, arrivals_key, pace_key, dead_key,
  log_key, seen_key, prepared_key, prepared_at_key, rows_key, settled_key, feeder_key, resends_key,
  refusals_key, erasures_key)
redis.call('ZREM', prepared_index_key, app_id)
redis.call('ZREM', index_key, app_id)
redis.call('ZREM', seen_index_key, app_id)
if wave and wave.token then
  redis.call('SADD', purged_key, wave.token)
  redis.call('EXPIRE', purged_key, 7 * 86400)
end
return reply('done', {events = count})
