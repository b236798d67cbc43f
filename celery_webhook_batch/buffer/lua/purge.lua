-- Erases an app. An attempt in flight finds no batch when it settles, and writes nothing.
-- Returns {'done', false, '', events erased}.
--@include _common

local count = redis.call('LLEN', events) + (tonumber(redis.call('HGET', batch, 'count')) or 0)
redis.call('UNLINK', state, events, batch, lock, arrivals, dead, log, seen)
redis.call('ZREM', index, app)
redis.call('ZREM', seen_index, app)
return {'done', false, '', count + num('dead_events')}
