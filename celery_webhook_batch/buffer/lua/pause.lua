-- Stops deliveries to an endpoint that is not stored. An attempt in flight still settles.
-- Replies 'done' or 'already_paused'.
--@include _app

if state.paused then return reply('already_paused') end
run_even_if_full()
spend_ticket()
set_state('paused', 'operator')
schedule()
return reply('done', {paused = state.paused})
