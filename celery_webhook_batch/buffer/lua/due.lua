-- Lists the apps in one shard's index whose time has come.
-- KEYS: the index.  Arguments: most, how many to list.
-- Replies 'due' with app_ids.
--@include _args

return reply('due', {app_ids = redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', now, 'LIMIT', 0, args.most)})
