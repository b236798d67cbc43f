-- Lists the hosts that have lately given an HTTP answer to one shard's endpoints.
--
-- KEYS: the shard's answers.
--
-- Arguments: since_ms.
--
-- Replies 'answers', with a field for each host's digest that holds the time of its last answer.
--@include _args

local flat = redis.call('ZRANGEBYSCORE', KEYS[1], args.since_ms, '+inf', 'WITHSCORES')
table.insert(flat, 1, 'answers')
return flat
