-- Counts a refusal of a batch that the caller would send again at once, under the same claim.
-- Arguments: those of _claiming and of log_attempt; the batch's n; and refusals, its new count.
-- Replies 'go_on'; or 'nothing' if the caller must release the wave, and report the refusal there.
--@include _claiming
--@include _wave_changes

local wave = read_wave()
if not wave or wave.token ~= args.token or wave.request or wave.corrected or state.paused then
  return reply('nothing')
end
run_even_if_full()
local batch = read_batch(args.n)
if batch.refusals < args.refusals then -- Otherwise this is a second copy of the call.
  mark(batch, 'refusals', args.refusals)
  if batch.role == 'unsent' then mark(batch, 'role', false) end
  log_attempt(args)
end
grant()
return reply('go_on')
