-- Reads one shard's counters, and keeps them: if one expired, their sum would seem to reset.
-- KEYS: the shard's counters.
redis.pcall('EXPIRE', KEYS[1], 30 * 86400)
return redis.call('HGETALL', KEYS[1])
