-- Changes nothing. Two equal replies show that a search between them can have missed no event.
-- Replies 'moves' with moves, the counter in the state.
--@include _app

return reply('moves', {moves = number('moves')})
