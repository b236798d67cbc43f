-- Stores a record of events that were admitted, and whose transaction is about to commit.
-- Arguments: name; doubt_after_ms. ARGV[2] is the record.
--@include _app
--@include _prepared

run_even_if_full()
redis.call('HSET', prepared_key, args.name, ARGV[2])
redis.call('ZADD', prepared_at_key, 'NX', now + args.doubt_after_ms, args.name)
index_prepared()
return reply('prepared')
