-- Tells when recovery last ran.
-- KEYS: where that is kept.  Arguments: runs_now, a flag.
-- Replies 'heartbeat' with age_ms, the time since the run before, if there was one.
--@include _args

local last = tonumber(redis.call('GET', KEYS[1]))
if args.runs_now then
  redis.call('DEL', KEYS[1]) -- A deletion first, so that this runs on a full Redis.
  redis.call('SET', KEYS[1], now, 'EX', 30 * 86400)
end
return reply('heartbeat', {age_ms = last and now - last})
