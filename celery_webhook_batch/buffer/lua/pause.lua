-- Pauses an endpoint in the settings. A stored endpoint's pause is kept in the database instead. An
-- attempt that is in flight can still be acknowledged or released.
--
-- Replies 'done' with paused, or 'already_paused'.
--@include _app

if state.paused then return reply('already_paused') end
run_even_if_full()
discard_ticket()
set_state('paused', 'operator')
schedule()
return reply('done', {paused = state.paused})
