-- Claims the app's one batch: a retry that is due, an abandoned claim, or a new one.
-- Arguments: those of _claiming; lookahead_ms; ticket, if a message brought one; renew, to extend
-- a claim that the token holds; and room_for, the slowest pace that the caller has room for.
-- Replies 'claimed' with a batch, 'later' perhaps with a ticket, 'crowded' with a pace, or 'nothing'.
--@include _claiming

local SLOWNESS = {quick = 1, unknown = 2, slow = 3}

local batch = read_batch()
if batch and batch.token == args.token then
  return reply('claimed', args.renew and grant() or describe_batch()) -- Or a reply was lost.
end
if args.renew or state.paused or (args.ticket and args.ticket ~= state.ticket) then
  return reply('nothing')
end

run_even_if_full()
if batch and batch.due > now then
  if batch.token or not args.ticket then return reply('nothing') end
  spend_ticket()
  return reply('later', {ticket = schedule(0, args.lookahead_ms)})
end
if args.room_for ~= 'slow' then
  local pace = redis.call('GET', pace_key) or 'unknown'
  if SLOWNESS[pace] > SLOWNESS[args.room_for] then return reply('crowded', {pace = pace}) end
end
spend_ticket()

local takeovers = false
if batch and batch.token then
  batch.unsure = true
  redis.call('HSET', batch_key, 'unsure', 1)
  takeovers = redis.call('HINCRBY', batch_key, 'takeovers', 1)
  -- A later takeover is the caller's to settle as a failure: the batch may be what ends workers.
  if takeovers == 1 then
    local reason = 'the worker was lost or too slow, and its claim ran out'
    count_failure(reason)
    log_attempt({outcome = 'abandoned', duration_ms = 0,
      log_entry = cjson.encode({batch.id, batch.count, cjson.null, reason, ''})})
  end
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
fields.takeovers = batch and takeovers
return reply(fields.id and 'claimed' or 'nothing', fields)
