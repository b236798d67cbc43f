-- Reads one shard's counters, and keeps them alive: if one expired, their sum would seem to reset.
-- KEYS: the shard's counters.
-- Replies 'counters', with each as a field.
redis.pcall('EXPIRE', KEYS[1], 30 * 86400)
return {'counters', unpack(redis.call('HGETALL', KEYS[1]))}
