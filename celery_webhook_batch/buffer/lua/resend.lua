-- Stores a past batch to be sent again, as a dead letter that is marked for replay.
-- ARGV: its id, time, form, number of events, and the events joined by newlines.
-- Returns {'done', ticket, id, events, 0, still paused}.
--@include _common

local id, time, form, count, joined = ARGV[3], ARGV[4], ARGV[5], tonumber(ARGV[6]), ARGV[7]
local bytes = #joined - count + 1

local head = cjson.encode({id = id, time = time, form = form, count = count, bytes = bytes,
  oldest = now, died = now, error = ''})
redis.call('LPUSH', dead, head .. '\n' .. joined)
put('bytes', num('bytes') + bytes, 'dead_bytes', num('dead_bytes') + bytes,
  'dead_events', num('dead_events') + count,
  'replay', num('replay') + 1, 'replay_events', num('replay_events') + count)
return {'done', schedule(), id, count, 0, S.paused and 1 or 0}
