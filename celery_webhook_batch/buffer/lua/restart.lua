-- Has a flush read a stored endpoint's row at once, after that has changed. If the row still holds
-- the endpoint back, that flush parks the app again.
-- Replies 'done' with a ticket.
--@include _sending_now

run_even_if_full()
clear_state('parked', 'paused')
restart_clocks()
return send_now(read_wave())
