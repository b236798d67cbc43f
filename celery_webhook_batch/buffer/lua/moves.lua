-- Changes nothing. Two equal replies show that a search between them can have missed no event.
-- Replies 'moves' with moves, the counter in the state; and in_doubt, how many events are.
--@include _app

return reply('moves', {moves = number('moves'), in_doubt = redis.call('HGET', prepared_key, '#')})
