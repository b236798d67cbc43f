-- Stops deliveries. An attempt in flight still settles.
-- Arguments: reason, if not 'operator'; mirrored, if this copies a pause that the event log keeps.
-- Replies 'done' or 'already_paused'.
--@include _app

if state.paused and not args.mirrored then return reply('already_paused') end
run_even_if_full()
spend_ticket()
set_state('paused', args.reason or 'operator')
if args.mirrored then set_state('mirrored', 1) end
schedule()
return reply('done', {paused = state.paused})
