-- Lists a page of the apps in one shard's index whose time has come, or comes within lookahead_ms.
-- KEYS: the index.  Arguments: lookahead_ms, offset, most.
-- Replies 'due' with app_ids.
--@include _args

return reply('due', {app_ids = redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', now + args.lookahead_ms,
  'LIMIT', args.offset, args.most)})
