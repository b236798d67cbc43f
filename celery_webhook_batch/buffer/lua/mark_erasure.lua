-- Notes that an erasure of some of the app's events is about to commit. erase.lua removes the mark.
-- The mark of an erasure that was rolled back expires.
-- Arguments: mark.
-- Replies 'done'.
--@include _app

run_even_if_full()
redis.call('SADD', erasures_key, args.mark)
redis.call('EXPIRE', erasures_key, 7 * 86400)
return reply('done')
