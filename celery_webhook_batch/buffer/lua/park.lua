-- Stops scheduling flushes for a stored endpoint that a flush found paused or otherwise held back
-- in the database.
--
-- Arguments: ticket, if the flush message had one. If the ticket is out of date, nothing is done,
-- because the endpoint may have changed since the flush read it.
--
-- Replies 'done'.
--@include _app

if args.ticket and args.ticket ~= state.ticket then return reply('done') end
run_even_if_full()
discard_ticket()
set_state('parked', 1)
schedule()
return reply('done')
