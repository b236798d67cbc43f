-- When recovery last ran.
-- KEYS: its key.  ARGV: 1 to record that it runs now.
-- Returns the time since the run before (ms), or nothing.
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local last = tonumber(redis.call('GET', KEYS[1]))
if ARGV[1] == '1' then
  redis.call('DEL', KEYS[1]) -- A deletion first, so that this runs on a full Redis.
  redis.call('SET', KEYS[1], now, 'EX', 30 * 86400)
end
return last and now - last or false
