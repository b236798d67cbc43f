-- Ends the caller's claim on a wave whose batches were not all delivered, and carries out what
-- policy.py decided for each failed batch.
--
-- Arguments:
-- - token: the caller's claim token.
-- - wait_ms, give_up_after_ms, gone, is_incident, lacks_probe: see WaveDecision in records.py.
-- - failures: for each failed batch, its number n, its id, its error, the fields of a
--   BatchDecision, and the fields that log_attempt in _attempts.lua takes.
-- - hold_ms: the time until the rate limit allows another request.
-- - lookahead_ms: a flush that cannot start within this time is left to the recovery sweep.
--
-- Replies 'stale' or 'purged' if the claim was lost. Otherwise it replies 'released', with:
-- - actions: what was done with each failed batch.
-- - paused: the reason, if this call paused the endpoint.
-- - began_failing: set if this call began an incident.
-- - ticket: set if the caller must arrange the next flush.
--@include _attempts
--@include _wave_changes

-- How many batches get the lower size limit after a 413. The number is small, so that an endpoint
-- soon gets full batches again if the 413 was a passing fault.
local CAPPED_BATCHES = 50

if args.hold_ms then rate_limit_until(now + args.hold_ms) end
local wave = read_wave()
if not wave or wave.token ~= args.token then return lost_claim_reply() end
-- A token can hold several waves in a row, so a delayed copy of a call may be about an earlier one.
local first = args.failures[1]
if first and (read_batch(first.n) or {}).id ~= first.id then return lost_claim_reply() end
run_even_if_full()
discard_ticket()

-- Return whether the endpoint has been failing for long enough to give up. This is decided here and
-- not in Python, because an operator's resume may have restarted the period during the attempt.
local function is_exhausted(failure)
  local started = math.min(tonumber(state.failing_since) or now,
    failure.refusal and tonumber(state.refused_since) or now)
  return now - started >= args.give_up_after_ms
end

-- to_split maps the numbers of the batches to split to their errors. retry_error is the error of
-- the first batch that stays for a retry.
local actions, to_split, retry_error, pause = {}, {}, false, args.gone and 'gone'
local limits_lowered, request = false, wave.request
for i, failure in ipairs(args.failures) do
  local batch, action = read_batch(drop_nulls(failure).n), failure.action
  log_attempt(failure)
  if not batch or batch.id ~= failure.id then
    action = 'superseded' -- The batch left the wave together with an earlier batch.
  else
    set_batch_field(batch, 'unsure', failure.maybe_accepted and 1)
    set_batch_field(batch, 'culprit', failure.is_culprit and 1)
    set_batch_field(batch, 'proof_at', failure.proof_at or false)
    if failure.is_new_doubt then note_maybe_accepted() end
    if batch.role == 'unsent' then set_batch_field(batch, 'role', false) end
    if failure.refusal then
      set_state('refused_since', state.refused_since or now)
      set_batch_field(batch, 'refusals', batch.refusals + 1)
    end
    if action == 'set_aside' then
      redis.call('SADD', refusals_key, failure.refusal)
      redis.call('EXPIRE', refusals_key, WEEK_SECONDS)
    end
    if failure.end_size_cap then clear_state('capped') end
    if action == 'retry' and failure.give_up and not pause and not retry_error
      and is_exhausted(failure) then
      action = failure.give_up
      if action == 'narrow' then
        set_state('refused_since',
          math.min(state_number('refused_since'), tonumber(state.failing_since) or now))
      end
    end
    if request and is_requested_for(wave, batch) then
      set_state('error', failure.error)
      skip_or_split(request, wave, batch)
      action, request = request, false
    elseif action == 'skip' or action == 'set_aside' or action == 'return' then
      make_dead_letter(wave, batch, failure.error)
    elseif action == 'halve' or action == 'narrow' then
      to_split[batch.n] = failure.error
      if action == 'halve' then
        set_state('cap', math.floor((batch.size + 1) / 2), 'capped', CAPPED_BATCHES)
        forget_failures()
      elseif not limits_lowered then
        limits_lowered = true
        set_state('singles', batch.count, 'narrow', math.ceil(batch.count / 2))
      end
    else
      retry_error = retry_error or failure.error
      if action == 'pause' then pause, action = 'exhausted', 'retry' end
    end
  end
  actions[i] = action
end

if wave.open ~= '' then
  put_back(wave, function(batch)
    -- Once the test of a refusal is over, events that were certainly not accepted can be rebatched.
    local can_rebatch = batch.role == 'unsent'
      or (wave.serial and not retry_error and not batch.proof_at)
    return to_split[batch.n] or (can_rebatch and not batch.unsure)
  end)
end
for n, error in pairs(to_split) do
  -- A batch that could not be split, because a later batch of its chain stays, waits for a retry.
  if read_batch(n) then retry_error = retry_error or error end
end
end_claim(wave, now + (retry_error and not wave.corrected and args.wait_ms or 0))
if args.lacks_probe and wave.open ~= '' then
  redis.call('HSET', batch_key, 'lonely', 1)
else
  redis.call('HDEL', batch_key, 'lonely')
end
if args.hold_ms and not wave.corrected then wait_for_rate_limit(args.hold_ms) end

local fields = {actions = actions}
if retry_error then
  count_failure(retry_error)
  set_state('width', 1)
  -- If the test of a refused event lacked a later event, keep any that has arrived since.
  if not args.lacks_probe then shrink_window(FAILING_BYTES) end
  fields.paused = not state.paused and pause
  if fields.paused then set_state('paused', pause) end
  fields.began_failing = not state.incident and (args.is_incident or pause) and 1
  if fields.began_failing then set_state('incident', 1) end
elseif wave.serial then
  clear_state('refused_since')
end
fields.ticket = schedule(0, args.lookahead_ms)
return reply('released', fields)
