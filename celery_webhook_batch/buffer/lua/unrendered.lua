-- Handles a batch of the caller's wave that the endpoint's format failed to render.
--
-- Arguments: token; n and id, the batch's number and webhook id; lookahead_ms; and step, one of:
-- - 'cut': put the batch's events back on the list. The next batch takes only `count` of them.
-- - 'note': keep the batch, and record since when rendering has been failing.
-- - 'bury': make the batch a dead letter, with `reason`. If is_unsent, a replay may use any format.
--
-- Replies:
-- - 'noted'. After patience_ms of failures it has later, a sample of the waiting entries to test
--   the format with, and has_more if the event log may have more.
-- - 'moved' if the batch has left the wave, and other batches remain.
-- - 'ended', perhaps with a ticket, if that was the wave's last batch.
-- - 'nothing' if the claim was lost.
--@include _attempts
--@include _wave_changes

local MAX_SAMPLE, MAX_SAMPLE_BYTES = 100, 1048576

local wave = read_wave()
local batch = wave and wave.token == args.token and read_batch(args.n)
if not batch or batch.id ~= args.id then return reply('nothing') end
run_even_if_full()

if args.step == 'note' then
  redis.call('HSETNX', batch_key, 'unrendered', now)
  if now - redis.call('HGET', batch_key, 'unrendered') < args.patience_ms then
    return reply('noted')
  end
  -- Sample both ends of the list alternately, since neighbouring events often fail in the same way.
  local later, bytes, waiting = {}, 0, redis.call('LLEN', events_key)
  while #later < math.min(MAX_SAMPLE, waiting) and bytes < MAX_SAMPLE_BYTES do
    local index = #later % 2 == 0 and -1 - #later / 2 or (#later - 1) / 2
    later[#later + 1] = redis.call('LINDEX', events_key, index)
    bytes = bytes + #later[#later]
  end
  return reply('noted', {later = later, has_more = state.feed})
end

if args.step == 'cut' then
  put_back(wave, function(other)
    return other.chain == batch.chain and tonumber(other.n) >= tonumber(batch.n)
  end)
  set_state('singles', args.count, 'narrow', args.count)
else
  if args.is_unsent and batch.count == 1 then batch.form = 'unknown' end
  make_dead_letter(wave, batch, args.reason)
  redis.call('SADD', refusals_key, 'render ' .. args.reason)
  redis.call('EXPIRE', refusals_key, WEEK_SECONDS)
  redis.call('HDEL', batch_key, 'unrendered')
  forget_setback()
end
if wave.open ~= '' then return reply('moved') end
discard_ticket()
return reply('ended', {ticket = schedule(0, args.lookahead_ms)})
