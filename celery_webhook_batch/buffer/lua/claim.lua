-- Claims the app's one wave: a retry that is due, an abandoned claim, or a new one.
-- Arguments: those of _claiming; lookahead_ms; ticket, if a message brought one; renew, to extend
-- a claim that the token holds; room_for, the slowest pace that the caller has room for; and under
-- a rate limit spacing_ms between requests, and patience_ms, which the caller would wait itself.
-- Replies 'claimed' with a wave, 'later' perhaps with a ticket, 'crowded' with a pace, or 'nothing'.
--@include _claiming
--@include _wave_changes

local SLOWNESS = {quick = 1, unknown = 2, slow = 3}

local function rate_limit_wait_ms()
  return args.spacing_ms and math.max((tonumber(redis.call('GET', rate_key)) or 0) - now, 0)
end

-- A wait of more than one spacing was set under a stricter limit, which no longer applies.
local function follow_todays_rate_limit()
  if (tonumber(redis.call('GET', rate_key)) or 0) > now + (args.spacing_ms or 0) then
    redis.call('DEL', rate_key)
    hold_until(now + (args.spacing_ms or 0))
  end
end

local function claimed(fields, takeovers)
  fields.takeovers, fields.hold_ms = takeovers, rate_limit_wait_ms()
  return reply(fields.batches and 'claimed' or 'nothing', fields)
end

-- Any batch that its owner could have been sending may have arrived.
local function take_over(wave)
  local batches, started = read_batches(wave), {}
  for _, batch in ipairs(batches) do
    if not started[batch.chain] or batch.role ~= 'unsent' then
      mark(batch, 'unsure', 1)
      if batch.role == 'unsent' then mark(batch, 'role', false) end
    end
    started[batch.chain] = true
  end
  note_doubt()
  local takeovers = redis.call('HINCRBY', batch_key, 'takeovers', 1)
  -- A later takeover is the caller's to settle as a failure: the wave may be what ends workers.
  if takeovers == 1 then
    local reason = 'the worker was lost or too slow, and its claim ran out'
    count_failure(reason)
    log_attempt({outcome = 'abandoned', duration_ms = 0,
      log_entry = cjson.encode({batches[1].id, batches[1].count, cjson.null, reason, ''})})
  end
  redis.call('HDEL', batch_key, 'request', 'target', 'after')
  if is_requested_for(wave, batches[1]) then skip_or_split(wave.request, wave, batches[1]) end
  return takeovers
end

local function has_another_url()
  return (redis.call('HGET', batch_key, 'doubted') or args.address) ~= args.address
end

-- A batch is cut again if its endpoint's shape has changed, unless this URL may have accepted it.
local function has_the_wrong_shape(batch)
  local too_large = batch.count > 1 and (batch.count > args.max_events or batch.size > args.max_size)
  local can_change = not batch.unsure or (batch.role ~= 'replay' and has_another_url())
  return batch.form == 'unknown' or (can_change and (batch.form ~= args.form or too_large))
end

local wave = read_wave()
if wave and wave.token == args.token then
  if args.renew and wave.corrected then return reply('nothing') end
  -- A renewal, or a reply was lost. Either way it writes, since WAIT covers only what was written.
  run_even_if_full()
  grant()
  return args.renew and reply('claimed') or claimed(describe_wave(read_batches(wave)))
end
if args.renew or state.paused or (args.ticket and args.ticket ~= state.ticket) then
  return reply('nothing')
end

run_even_if_full()
if wave and wave.due > now then
  if wave.token or not args.ticket then return reply('nothing') end
  spend_ticket()
  return reply('later', {ticket = schedule(0, args.lookahead_ms)})
end
if args.room_for ~= 'slow' then
  local pace = redis.call('GET', pace_key) or 'unknown'
  if SLOWNESS[pace] > SLOWNESS[args.room_for] then return reply('crowded', {pace = pace}) end
end
spend_ticket()
clear_state('not_before')
if args.form ~= 'unknown' then follow_todays_rate_limit() end

local takeovers = wave and wave.token and take_over(wave)
if args.spacing_ms then
  if takeovers then hold_until(wave.due + args.spacing_ms) end
  local wait_ms = rate_limit_wait_ms()
  if wait_ms > args.patience_ms then
    if wave then unclaim(wave, now) end
    wait_for_rate_limit(wait_ms)
    return reply('later', {ticket = schedule(0, args.lookahead_ms)})
  end
end

if wave and wave.open ~= '' and args.form ~= 'unknown' then put_back(wave, has_the_wrong_shape) end
if not wave or wave.open == '' then return claimed(claim_next(redis.call('LLEN', events_key))) end
-- A wave that an earlier release left in doubt names no URL.
if args.address ~= '' then redis.call('HSETNX', batch_key, 'doubted', args.address) end
grant('address', args.address)
return claimed(describe_wave(read_batches(wave)), takeovers)
