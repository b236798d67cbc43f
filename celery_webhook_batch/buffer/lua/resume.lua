-- Ends an endpoint's pause, and schedules an immediate flush.
--
-- Replies 'done', with a ticket if the caller must publish a flush message; or 'not_paused'.
--@include _sending_now

if not state.paused then return reply('not_paused') end
run_even_if_full()
clear_state('paused')
restart_clocks()
return send_now(read_wave())
