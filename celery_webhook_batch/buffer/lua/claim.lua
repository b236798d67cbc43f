-- Claims an endpoint's wave of batches for the caller. That is a wave whose retry is due, a wave
-- whose claim has expired, or else a new wave.
--
-- Arguments, besides those of _claiming.lua:
-- - ticket: the flush message's ticket, if any. Nothing is claimed unless it is the current one.
-- - renew: only restart the timeout of the claim that the token already holds.
-- - room_for: the slowest pace of endpoint for which the caller has a free slot.
-- - spacing_ms: the least time between two requests, if there is a rate limit.
-- - patience_ms: the longest wait for the rate limit that the caller will do by itself.
-- - lookahead_ms: a flush that cannot start within this time is left to the recovery sweep.
--
-- Replies:
-- - 'claimed', with the wave unless this was a renewal.
-- - 'later' if it is too early, perhaps with a ticket for the later flush.
-- - 'crowded' with the endpoint's pace, if that is slower than room_for.
-- - 'nothing', perhaps with a ticket if the event log may have more.
--@include _claiming
--@include _wave_changes

local SLOWNESS = {quick = 1, unknown = 2, slow = 3}

local function rate_limit_wait_ms()
  return args.spacing_ms and math.max((tonumber(redis.call('GET', rate_key)) or 0) - now, 0)
end

-- Shorten a stored wait that is longer than the current spacing. Such a wait was set under a
-- stricter rate limit, which no longer applies.
local function apply_current_rate_limit()
  if (tonumber(redis.call('GET', rate_key)) or 0) > now + (args.spacing_ms or 0) then
    redis.call('DEL', rate_key)
    rate_limit_until(now + (args.spacing_ms or 0))
  end
end

local function claim_reply(fields, takeovers)
  fields.takeovers, fields.hold_ms = takeovers, rate_limit_wait_ms()
  return reply(fields.batches and 'claimed' or 'nothing', fields)
end

-- Take over a wave whose claim has expired, and return how many takeovers the wave has had. Every
-- batch that the previous worker could have been sending is marked as possibly accepted.
local function take_over(wave)
  local batches, started = read_batches(wave), {}
  for _, batch in ipairs(batches) do
    if not started[batch.chain] or batch.role ~= 'unsent' then
      set_batch_field(batch, 'unsure', 1)
      if batch.role == 'unsent' then set_batch_field(batch, 'role', false) end
    end
    started[batch.chain] = true
  end
  note_maybe_accepted()
  local takeovers = redis.call('HINCRBY', batch_key, 'takeovers', 1)
  -- The caller reports any later takeover as a failed attempt, since the wave may be killing
  -- workers.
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

-- Return whether the endpoint's URL differs from the last one that may have accepted a batch.
local function has_url_changed()
  return (redis.call('HGET', batch_key, 'doubted') or args.address) ~= args.address
end

-- Return whether a batch must be rebuilt, because the endpoint's format or size limits have
-- changed. A batch that the current URL may have accepted is kept, so that a repeat has the same id
-- and body.
local function needs_rebuilding(batch)
  local too_large = batch.count > 1
    and (batch.count > args.max_events or batch.size > args.max_size)
  local can_change = not batch.unsure or (batch.role ~= 'replay' and has_url_changed())
  return batch.form == 'unknown' or (can_change and (batch.form ~= args.form or too_large))
end

local wave = read_wave()
if wave and wave.token == args.token then
  if args.renew and wave.corrected then return reply('nothing') end
  -- This is a renewal, or a repeat after a lost reply. Both write, since WAIT covers only writes.
  run_even_if_full()
  grant_claim()
  return args.renew and reply('claimed') or claim_reply(describe_wave(read_batches(wave)))
end
if args.renew or state.paused or (args.ticket and args.ticket ~= state.ticket) then
  return reply('nothing')
end

run_even_if_full()
if wave and wave.due > now then
  if wave.token or not args.ticket then return reply('nothing') end
  discard_ticket()
  return reply('later', {ticket = schedule(0, args.lookahead_ms)})
end
if args.room_for ~= 'slow' then
  local pace = redis.call('GET', pace_key) or 'unknown'
  if SLOWNESS[pace] > SLOWNESS[args.room_for] then
    if pace == 'slow' and has_work() then set_state('crowded', 1) end
    return reply('crowded', {pace = pace})
  end
end
discard_ticket()
clear_state('not_before')
if args.form ~= 'unknown' then apply_current_rate_limit() end

local takeovers = wave and wave.token and take_over(wave)
if args.spacing_ms then
  if takeovers then rate_limit_until(wave.due + args.spacing_ms) end
  local wait_ms = rate_limit_wait_ms()
  if wait_ms > args.patience_ms then
    if wave then end_claim(wave, now) end
    forget_setback() -- The endpoint was found, so what it waits for now is its own limit.
    wait_for_rate_limit(wait_ms)
    return reply('later', {ticket = schedule(0, args.lookahead_ms)})
  end
end

if wave and wave.open ~= '' and args.form ~= 'unknown' then put_back(wave, needs_rebuilding) end
if not wave or wave.open == '' then
  return claim_reply(claim_next(redis.call('LLEN', events_key)))
end
-- An earlier release did not record which URL may have accepted a batch, so assume the current one.
if args.address ~= '' then redis.call('HSETNX', batch_key, 'doubted', args.address) end
grant_claim('address', args.address)
return claim_reply(describe_wave(read_batches(wave)), takeovers)
