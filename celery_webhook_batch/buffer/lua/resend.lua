-- Stores a past batch to be sent again, as a dead letter that is marked for replay.
-- Arguments: the batch's id, time_ms, form and count, and its events joined by newlines.
-- Replies 'done' with id, events, ticket and paused.
--@include _app

local count = args.count
local bytes = #args.events - count + 1

local heading = cjson.encode({id = args.id, time = args.time_ms, form = args.form, count = count,
  bytes = bytes, oldest = now, died = now, error = ''})
redis.call('LPUSH', dead_key, heading .. '\n' .. args.events)
set_state('bytes', number('bytes') + bytes, 'dead_bytes', number('dead_bytes') + bytes,
  'dead_events', number('dead_events') + count,
  'replay', number('replay') + 1, 'replay_events', number('replay_events') + count)
return reply('done', {id = args.id, events = count, ticket = schedule(), paused = state.paused})
