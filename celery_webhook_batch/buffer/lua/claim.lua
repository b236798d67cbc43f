-- Claims the app's one batch: a retry that is due, an abandoned claim, or a new one.
-- Arguments: those of _claiming; ticket, if a message brought one; postpone_slow_ms, to put off an
-- app whose last attempt was slow.
-- Replies 'claimed' with a batch, 'later' with a ticket and wait_ms, or 'nothing'.
--@include _claiming

local batch = read_batch()
if batch and batch.token == args.token then
  return reply('claimed', describe_batch()) -- The first reply was lost.
end
if state.paused or (args.ticket and args.ticket ~= state.ticket) then return reply('nothing') end

run_even_if_full()
if batch and batch.due > now then
  if batch.token or not args.ticket then return reply('nothing') end
  -- The message is early, or the wait is longer than one countdown.
  return reply('later', wait_until(batch.due))
end
if args.postpone_slow_ms and args.ticket and redis.call('GET', pace_key) == 'slow' then
  return reply('later', wait_until(now + args.postpone_slow_ms))
end
spend_ticket()

if batch and batch.token then
  local reason = 'the worker was lost or too slow, and its claim ran out'
  batch.unsure = true
  redis.call('HSET', batch_key, 'unsure', 1)
  count_failure(reason)
  log_attempt({outcome = 'abandoned', duration_ms = 0,
    log_entry = cjson.encode({batch.id, batch.count, cjson.null, reason, ''})})
  if batch.request then
    skip_or_split(batch.request, batch)
    batch = false
  end
end

-- A batch that no receiver can have accepted is cut again if its endpoint's shape has changed.
if batch and args.form ~= 'unknown' then
  local too_large = batch.count > 1
    and (batch.count > max_events or batch.bytes + batch.count - 1 > max_size)
  if batch.form == 'unknown' or (not batch.unsure and (batch.form ~= args.form or too_large)) then
    put_back(batch)
    batch = false
  end
end
local fields = batch and grant() or claim_next()
return reply(fields.id and 'claimed' or 'nothing', fields)
