-- Puts an app off after a failure on our side, such as a resolver's database being down.
-- That is no attempt: it is not logged, and the time does not count toward retry_for.
-- Arguments: token, if the caller holds the claim, or else its ticket if it has one; reason;
-- first_wait_ms, which doubles each time up to longest_wait_ms; lookahead_ms.
-- Replies 'postponed' perhaps with a ticket, or 'nothing'.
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
local wait_ms = math.min(args.first_wait_ms * 2 ^ number('setbacks'), args.longest_wait_ms)
set_state('setback', args.reason, 'setbacks', math.min(number('setbacks') + 1, 30),
  'not_before', math.max(number('not_before'), now + wait_ms))
for _, name in ipairs({'failing_since', 'refused_since'}) do
  if state[name] then set_state(name, number(name) + wait_ms) end
end
if args.token then unclaim(wave, now) end
spend_ticket()
if wave and wave.token and not args.token then
  return reply('postponed', {ticket = announce(now + wait_ms)}) -- Its claim has run out.
end
return reply('postponed', {ticket = schedule(0, args.lookahead_ms)})
