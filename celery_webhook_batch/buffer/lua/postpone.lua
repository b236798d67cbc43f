-- Delays an endpoint's next flush after a failure on the sender's side, such as a resolver's
-- database being down. That does not count as an attempt: it is not logged, and the delay does not
-- count toward retry_for.
--
-- Arguments:
-- - token: if the caller holds the claim. Otherwise ticket, if the flush message had one.
-- - reason: the error for the status to show.
-- - first_wait_ms, longest_wait_ms: the delay doubles with each failure, from the first to the
--   longest.
-- - lookahead_ms: a flush that cannot start within this time is left to the recovery sweep.
--
-- Replies 'postponed', perhaps with a ticket; or 'nothing' if the flush was not the caller's to
-- delay.
--@include _wave
--@include _wave_changes

local wave = read_wave()
if args.token then
  if not wave or wave.token ~= args.token then return reply('nothing') end
elseif state.paused or not has_work() or (args.ticket and args.ticket ~= state.ticket)
  or is_in_flight(wave) then
  return reply('nothing')
end

run_even_if_full()
local wait_ms = math.min(args.first_wait_ms * 2 ^ state_number('setbacks'), args.longest_wait_ms)
set_state('setback', args.reason, 'setbacks', math.min(state_number('setbacks') + 1, 30),
  'setback_since', state.setback_since or now,
  'not_before', math.max(state_number('not_before'), now + wait_ms))
for _, name in ipairs({'failing_since', 'refused_since'}) do
  if state[name] then set_state(name, state_number(name) + wait_ms) end
end
if args.token then end_claim(wave, now) end
discard_ticket()
if wave and wave.token and not args.token then
  -- Another worker's claim has expired.
  return reply('postponed', {ticket = announce(now + wait_ms)})
end
return reply('postponed', {ticket = schedule(0, args.lookahead_ms)})
