-- Reads one shard's counters, and renews their expiry. If one shard's counters expired, the sum
-- over all shards would drop, and look like a reset.
--
-- KEYS: the shard's stats hash.
--
-- Replies 'counters', with each counter as a field.
redis.pcall('EXPIRE', KEYS[1], 30 * 86400)
return {'counters', unpack(redis.call('HGETALL', KEYS[1]))}
