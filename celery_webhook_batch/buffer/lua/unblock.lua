-- Skips or splits an endpoint's stuck batch, for an operator. If an attempt is in flight, the
-- action is deferred, and happens only if that attempt fails.
--
-- Arguments: request, 'skip' or 'split'; and optionally id, to act only if that is the stuck batch.
--
-- Replies 'done' or 'deferred' with id, events, maybe_accepted, ticket and paused; or 'not_stuck'.
--@include _wave
--@include _wave_changes

local wave = read_wave()
local is_unrendered = wave and wave.unrendered
if not wave or (state_number('failures') == 0 and not is_unrendered) then
  return reply('not_stuck')
end
local batch = read_batches(wave)[1]
if args.id and args.id ~= batch.id then return reply('not_stuck') end

run_even_if_full()
-- The cause of this pause is being removed.
if state.paused == 'exhausted' then clear_state('paused') end
local result = 'deferred'
if is_in_flight(wave) then
  redis.call('HSET', batch_key, 'request', args.request, 'target', batch.id)
else
  result = 'done'
  batch.unsure = batch.unsure or (wave.token and 1) -- An expired claim's attempt may have arrived.
  skip_or_split(args.request, wave, batch)
  if is_unrendered then
    forget_setback()
    clear_state('not_before')
  end
  if not wave.token then end_claim(wave, now) end
  discard_ticket()
end
return reply(result, {id = batch.id, events = batch.count, maybe_accepted = batch.unsure,
  ticket = schedule(), paused = state.paused})
