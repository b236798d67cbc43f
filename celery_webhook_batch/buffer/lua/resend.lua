-- Stores a past batch to be sent again, as a dead letter that is marked for replay.
-- Arguments: the batch's id, time_ms, form and count; its events joined by newlines; its body, if a
-- format rendered that; and limit.
-- Replies 'done' with id, events, ticket and paused; or 'backlog_full'.
--@include _wave

local wave, is_on_its_way = read_wave(), redis.call('SISMEMBER', resends_key, args.id) == 1
for _, batch in ipairs(wave and read_batches(wave) or {}) do
  is_on_its_way = is_on_its_way or batch.id == args.id
end
if is_on_its_way then return reply('done', {id = args.id, paused = state.paused}) end

local bytes = #args.events - args.count + 1
if number('bytes') + bytes > args.limit then return reply('backlog_full') end
local letter = cjson.encode({id = args.id, time = args.time_ms, form = args.form,
  count = args.count, bytes = bytes, oldest = now, died = now, error = '', body = args.body})
  .. '\n' .. args.events
-- After the letters that are marked already, and before those that are not.
local first_unmarked = redis.call('LINDEX', dead_key, number('replay'))
if first_unmarked then
  redis.call('LINSERT', dead_key, 'BEFORE', first_unmarked, letter)
else
  redis.call('RPUSH', dead_key, letter)
end
redis.call('SADD', resends_key, args.id)
set_state('bytes', number('bytes') + bytes, 'dead_bytes', number('dead_bytes') + bytes,
  'dead_events', number('dead_events') + args.count,
  'replay', number('replay') + 1, 'replay_events', number('replay_events') + args.count)
return reply('done', {id = args.id, events = args.count, ticket = schedule(), paused = state.paused})
