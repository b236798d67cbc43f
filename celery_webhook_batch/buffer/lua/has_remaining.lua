-- Returns 1 if any event is undelivered: waiting, claimed or marked for replay.
--@include _common

return (redis.call('EXISTS', events, batch) > 0 or num('replay') > 0) and 1 or 0
