-- Lists a page of the app ids in one shard's index that are due now or within lookahead_ms.
--
-- KEYS: the index.
--
-- Arguments: lookahead_ms; and offset and most, the page's start and length.
--
-- Replies 'due' with app_ids.
--@include _args

return reply('due', {app_ids = redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', now + args.lookahead_ms,
  'LIMIT', args.offset, args.most)})
