-- Reads how many times an endpoint's events have moved. If the count is the same before and after a
-- scan of the events, the scan has missed none.
--
-- Replies 'moves' with moves, the count.
--@include _app

return reply('moves', {moves = state_number('moves')})
