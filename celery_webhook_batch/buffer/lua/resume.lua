-- Sends now, without waiting for a retry's time.
-- Arguments: mode, which is 'resume' (the app must be paused), 'retry' (it must not be), 'either',
-- or 'corrected', which leaves an operator's pause that was made in Redis alone, as 0.1 did.
-- Replies 'done' with a ticket; or 'not_paused', 'already_paused', 'in_flight' or 'nothing_to_send'.
--@include _wave

local wave = read_wave()
if args.mode == 'resume' and not state.paused then return reply('not_paused') end
if args.mode == 'corrected' and state.paused == 'operator' and not state.mirrored then
  return reply('done', {paused = state.paused})
end
if args.mode == 'retry' then
  if state.paused then return reply('already_paused') end
  if is_in_flight(wave) then return reply('in_flight') end
  if not has_work() then return reply('nothing_to_send') end
end

run_even_if_full()
spend_ticket()
clear_state('paused', 'mirrored', 'not_before')
for _, name in ipairs(args.mode ~= 'retry' and {'failing_since', 'refused_since'} or {}) do
  if state[name] then set_state(name, now) end
end
if wave and not wave.token then redis.call('HSET', batch_key, 'due', now) end
return reply('done', {ticket = schedule()})
