-- Has a flush read a stored endpoint's row at once, after that has changed. If the row still holds
-- the endpoint back, that flush parks the app again.
-- Replies 'done' with a ticket.
--@include _sending_now

run_even_if_full()
clear_state('parked', 'paused')
restart_clocks()
local wave = read_wave()
if is_in_flight(wave) then redis.call('HSET', batch_key, 'corrected', 1) end
return send_now(wave)
