-- Ends the caller's claim on a wave that was not delivered whole, as policy.py decided.
-- Arguments: token; hold_ms; lookahead_ms; the fields of a Decision; and failures, each with the
-- fields of a Verdict and of log_attempt, and the batch's n and id.
-- Replies 'released', 'stale' or 'purged'; with actions, what became of each failure's batch; paused,
-- if this paused the app; began_failing, if it began an incident; and perhaps a ticket.
--@include _attempts
--@include _wave_changes

-- Few enough that an app soon regains full batches, should the 413s have been a passing fault.
local CAPPED_BATCHES = 50

if args.hold_ms then hold_until(now + args.hold_ms) end
local wave = read_wave()
if not wave or wave.token ~= args.token then return lost_claim() end
-- A token can hold several waves in turn, so a delayed copy of this call may be about an earlier one.
local first = args.failures[1]
if first and (read_batch(first.n) or {}).id ~= first.id then return lost_claim() end
run_even_if_full()
spend_ticket()

-- Judged here, since an operator's resume may have restarted the time during the attempt.
local function is_exhausted(failure)
  local since = math.min(tonumber(state.failing_since) or now,
    failure.refusal and tonumber(state.refused_since) or now)
  return now - since >= args.give_up_after_ms
end

local actions, dissolved, waiting_error, pause = {}, {}, false, args.gone and 'gone'
local limits_lowered, request = false, wave.request
for i, failure in ipairs(args.failures) do
  local batch, action = read_batch(drop_nulls(failure).n), failure.action
  log_attempt(failure)
  if not batch or batch.id ~= failure.id then
    action = 'superseded' -- It left the wave with an earlier one.
  else
    mark(batch, 'unsure', failure.maybe_accepted and 1)
    mark(batch, 'culprit', failure.is_culprit and 1)
    mark(batch, 'proof_at', failure.proof_at or false)
    if failure.is_new_doubt then note_doubt() end
    if batch.role == 'unsent' then mark(batch, 'role', false) end
    if failure.refusal then
      set_state('refused_since', state.refused_since or now)
      mark(batch, 'refusals', batch.refusals + 1)
    end
    if action == 'set_aside' then
      redis.call('SADD', refusals_key, failure.refusal)
      redis.call('EXPIRE', refusals_key, WEEK_SECONDS)
    end
    if failure.end_size_cap then clear_state('capped') end
    if action == 'retry' and failure.give_up and not pause and not waiting_error
      and is_exhausted(failure) then
      action = failure.give_up
      if action == 'narrow' then
        set_state('refused_since', math.min(number('refused_since'), tonumber(state.failing_since) or now))
      end
    end
    if request and is_requested_for(wave, batch) then
      set_state('error', failure.error)
      skip_or_split(request, wave, batch)
      action, request = request, false
    elseif action == 'skip' or action == 'set_aside' or action == 'return' then
      bury(wave, batch, failure.error)
    elseif action == 'halve' or action == 'narrow' then
      dissolved[batch.n] = failure.error
      if action == 'halve' then
        set_state('cap', math.floor((batch.size + 1) / 2), 'capped', CAPPED_BATCHES)
        forget_failures()
      elseif not limits_lowered then
        limits_lowered = true
        set_state('singles', batch.count, 'narrow', math.ceil(batch.count / 2))
      end
    else
      waiting_error = waiting_error or failure.error
      if action == 'pause' then pause, action = 'exhausted', 'retry' end
    end
  end
  actions[i] = action
end

if wave.open ~= '' then
  put_back(wave, function(batch)
    -- Once a test of a refusal is over, what was plainly refused can join full batches again.
    local is_spare = batch.role == 'unsent' or (wave.serial and not waiting_error and not batch.proof_at)
    return dissolved[batch.n] or (is_spare and not batch.unsure)
  end)
end
for n, error in pairs(dissolved) do
  if read_batch(n) then waiting_error = waiting_error or error end -- A later batch held it back.
end
unclaim(wave, now + (waiting_error and not wave.corrected and args.wait_ms or 0))
if args.lacks_probe and wave.open ~= '' then
  redis.call('HSET', batch_key, 'lonely', 1)
else
  redis.call('HDEL', batch_key, 'lonely')
end
if args.hold_ms and not wave.corrected then wait_for_rate_limit(args.hold_ms) end

local fields = {actions = actions}
if waiting_error then
  count_failure(waiting_error)
  set_state('width', 1)
  fields.paused = not state.paused and pause
  if fields.paused then set_state('paused', pause) end
  fields.began_failing = not state.incident and (args.is_incident or pause) and 1
  if fields.began_failing then set_state('incident', 1) end
elseif wave.serial then
  clear_state('refused_since')
end
fields.ticket = schedule(0, args.lookahead_ms)
return reply('released', fields)
