-- Records that an erasure of some of an endpoint's events is about to commit, so that a flush
-- checks the database before it sends. erase.lua removes the mark. If the erasure is rolled back,
-- the mark expires.
--
-- Arguments: mark, which identifies the erasure.
--
-- Replies 'done'.
--@include _app

run_even_if_full()
redis.call('SADD', erasures_key, args.mark)
redis.call('EXPIRE', erasures_key, 7 * 86400)
return reply('done')
