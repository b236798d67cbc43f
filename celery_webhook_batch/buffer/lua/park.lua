-- Stops announcing flushes for a stored endpoint, after a flush has found that its row holds it back.
-- Arguments: ticket, if a message brought one. If that is spent, the row may have changed since.
-- Replies 'done'.
--@include _app

if args.ticket and args.ticket ~= state.ticket then return reply('done') end
run_even_if_full()
spend_ticket()
set_state('parked', 1)
schedule()
return reply('done')
