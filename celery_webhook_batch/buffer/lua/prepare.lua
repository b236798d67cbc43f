-- Stores a record of prepared events, whose transaction is about to commit. The caller has already
-- checked that they fit in the backlog.
--
-- Arguments: name, the record's name; and doubt_after_ms, the time after which an unconfirmed
-- record is in doubt. ARGV[2] is the record.
--
-- Replies 'prepared'.
--@include _app
--@include _prepared

run_even_if_full()
redis.call('HSET', prepared_key, args.name, ARGV[2])
redis.call('ZADD', prepared_at_key, 'NX', now + args.doubt_after_ms, args.name)
index_prepared()
return reply('prepared')
