-- Lists the event log's deliveries that Redis holds for an endpoint, and cancels any fill of its
-- window that is under way. So the window gains nothing that was read before this call.
--
-- Arguments: keeps_filling, to cancel nothing.
--
-- Replies 'done' with rows, the deliveries' references joined by spaces.
--@include _window

if not args.keeps_filling then redis.call('DEL', feeder_key) end
return reply('done', {rows = table.concat(redis.call('SMEMBERS', rows_key), ' ')})
