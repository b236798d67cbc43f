-- Adds the first waiting event to the caller's wave, to test whether the endpoint refuses it too.
-- It may share a key with any batch there, so the whole wave becomes one chain.
-- Arguments: those of _claiming; and n, the new batch's number, which makes a second copy harmless.
-- Replies 'added' with the batch, or 'nothing'.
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
grant()
return reply('added', {batch = describe_batch(batch)})
