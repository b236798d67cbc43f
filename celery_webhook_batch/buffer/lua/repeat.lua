-- Records a refused attempt at a batch that the caller wants to send again at once, under the same
-- claim.
--
-- Arguments: those of _claiming.lua and of log_attempt in _attempts.lua; n, the batch's number; and
-- refusals, its new count of refusals.
--
-- Replies 'go_on'; or 'nothing' if the caller must release the wave and report the refusal there.
--@include _claiming
--@include _wave_changes

local wave = read_wave()
if not wave or wave.token ~= args.token or wave.request or wave.corrected or state.paused then
  return reply('nothing')
end
run_even_if_full()
local batch = read_batch(args.n)
if batch.refusals < args.refusals then -- Otherwise this is a second copy of the call.
  set_batch_field(batch, 'refusals', args.refusals)
  if batch.role == 'unsent' then set_batch_field(batch, 'role', false) end
  log_attempt(args)
end
grant_claim()
return reply('go_on')
