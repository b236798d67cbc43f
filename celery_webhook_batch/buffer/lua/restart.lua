-- Schedules an immediate flush after a stored endpoint has changed in the database, and clears any
-- pause in Redis. If the database still holds the endpoint back, that flush parks it again.
--
-- Replies 'done', with a ticket if the caller must publish a flush message.
--@include _sending_now

run_even_if_full()
clear_state('parked', 'paused')
restart_clocks()
local wave = read_wave()
if is_in_flight(wave) then redis.call('HSET', batch_key, 'corrected', 1) end
return send_now(wave)
