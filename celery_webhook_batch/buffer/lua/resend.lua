-- Queues a past batch to be sent again, by storing it as a dead letter that is marked for replay.
-- Nothing is stored if that batch is already queued or being sent.
--
-- Arguments:
-- - id, time_ms, form, count: the batch's fields, as _wave.lua describes them.
-- - events: its events, joined by newlines.
-- - body: its body, if a format rendered one.
-- - limit: the most bytes that the endpoint's backlog may hold.
--
-- Replies 'done' with id, events, ticket and paused; or 'backlog_full'.
--@include _wave

local wave, is_queued = read_wave(), redis.call('SISMEMBER', resends_key, args.id) == 1
for _, batch in ipairs(wave and read_batches(wave) or {}) do
  is_queued = is_queued or batch.id == args.id
end
if is_queued then return reply('done', {id = args.id, paused = state.paused}) end

local bytes = #args.events - args.count + 1
if state_number('bytes') + bytes > args.limit then return reply('backlog_full') end
local letter = cjson.encode({id = args.id, time = args.time_ms, form = args.form,
  count = args.count, bytes = bytes, oldest = now, died = now, error = '', body = args.body})
  .. '\n' .. args.events
-- Insert it after the letters that are already marked for replay, and before the others.
local first_unmarked = redis.call('LINDEX', dead_key, state_number('replay'))
if first_unmarked then
  redis.call('LINSERT', dead_key, 'BEFORE', first_unmarked, letter)
else
  redis.call('RPUSH', dead_key, letter)
end
redis.call('SADD', resends_key, args.id)
set_state('bytes', state_number('bytes') + bytes, 'dead_bytes', state_number('dead_bytes') + bytes,
  'dead_events', state_number('dead_events') + args.count,
  'replay', state_number('replay') + 1, 'replay_events', state_number('replay_events') + args.count)
return reply('done', {id = args.id, events = args.count, ticket = schedule(),
  paused = state.paused})
