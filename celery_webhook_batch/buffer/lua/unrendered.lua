-- Deals with a batch of the caller's wave of which its format could make no request.
-- Arguments: token; the batch's n and id; lookahead_ms; and step, which is one of:
--   'cut'   Its events go back to the list, and the next batch takes only count of them.
--   'note'  It stays. After patience_ms of that, the reply has some later entries to test with.
--   'bury'  It becomes a dead letter for reason. If is_unsent, a replay may use any format.
-- Replies 'noted', perhaps with later, and has_more if the event log may have;
-- 'moved'; 'ended', perhaps with a ticket, if that was the
-- wave's last batch; or 'nothing'.
--@include _attempts
--@include _wave_changes

local MOST_LATER, MOST_LATER_BYTES = 100, 1048576

local wave = read_wave()
local batch = wave and wave.token == args.token and read_batch(args.n)
if not batch or batch.id ~= args.id then return reply('nothing') end
run_even_if_full()

if args.step == 'note' then
  redis.call('HSETNX', batch_key, 'unrendered', now)
  if now - redis.call('HGET', batch_key, 'unrendered') < args.patience_ms then return reply('noted') end
  -- From both ends in turn, since a run of events often fails alike.
  local later, bytes, waiting = {}, 0, redis.call('LLEN', events_key)
  while #later < math.min(MOST_LATER, waiting) and bytes < MOST_LATER_BYTES do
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
  bury(wave, batch, args.reason)
  redis.call('SADD', refusals_key, 'render ' .. args.reason)
  redis.call('EXPIRE', refusals_key, WEEK_SECONDS)
  redis.call('HDEL', batch_key, 'unrendered')
  clear_state('setback', 'setbacks')
end
if wave.open ~= '' then return reply('moved') end
spend_ticket()
return reply('ended', {ticket = schedule(0, args.lookahead_ms)})
