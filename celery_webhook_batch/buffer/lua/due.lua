-- Lists the apps of one shard that recovery should look at now.
-- KEYS: the shard's index.  ARGV: the most to list.
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
return redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', now, 'LIMIT', 0, ARGV[1])
