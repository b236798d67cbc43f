-- Adds the first waiting event to the caller's wave as a probe, to test whether the endpoint
-- refuses that event too. The probe may share an ordering key with any batch, so the whole wave
-- becomes one chain.
--
-- Arguments: those of _claiming.lua; and n, the new batch's number. Since the caller chooses the
-- number, a second copy of the call adds nothing.
--
-- Replies 'added' with batch; or 'nothing' if no event waits, the claim was lost or the endpoint is
-- paused.
--@include _claiming

local wave = read_wave()
if not wave or wave.token ~= args.token or state.paused then return reply('nothing') end
local batch, waiting = read_batch(args.n), redis.call('LLEN', events_key)
run_even_if_full()
if not batch then
  if waiting == 0 then return reply('nothing') end
  local entries, size = longest_prefix(waiting, 1, 0)
  batch = store_batch(args.n, entries, size, false, 'probe')
  remove_waiting(1, waiting)
  redis.call('HSET', batch_key, 'open', wave.open .. ' ' .. args.n, 'serial', 1)
end
grant_claim()
return reply('added', {batch = describe_batch(batch)})
