-- Schedules an immediate flush, without waiting until the next retry is due.
--
-- Replies 'done' with a ticket; or 'already_paused', 'in_flight' or 'nothing_to_send'.
--@include _sending_now

local wave = read_wave()
if state.paused then return reply('already_paused') end
if is_in_flight(wave) then return reply('in_flight') end
if not has_work() then return reply('nothing_to_send') end
run_even_if_full()
return send_now(wave)
