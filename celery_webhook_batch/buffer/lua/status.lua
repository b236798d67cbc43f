-- Reads the statuses of some endpoints of one shard, and changes nothing. A survey reads thousands
-- of endpoints, so a call takes many, and gets only the keys that it reads.
--
-- KEYS: for each endpoint, the keys of STATUS_KINDS in keys.py.
--
-- Replies 'statuses' with json: a list with an object for each endpoint, from which inspection.py
-- builds an AppStatus.
--@include _reply
local KEYS_EACH = 10

-- Return whether a single event other than batch `id` was refused since the endpoint last accepted
-- a request. This reads the log of attempts, because the state is deleted if an endpoint becomes
-- idle after its refused events were skipped.
local function was_another_refused(log_key, id)
  for _, line in ipairs(redis.call('LRANGE', log_key, 0, -1)) do
    local logged_id, count, status = string.match(line, '%["([^"]+)", ?(%d+), ?(%w+)')
    if string.find(status or '', '^2') or string.find(line, 'true%]$') then return false end
    if logged_id ~= id and count == '1' and string.find(status, '^4') then return true end
  end
  return false
end

-- Return for how many seconds an attempt has been due that we have not made. An endpoint's own
-- backoff, rate limit, slowness and pause put the attempt off. A failure on our side does not.
local function sender_delay(state, wave, next_attempt, oldest)
  if state.paused or state.parked or state.crowded then return 0 end
  local scheduled = wave and wave.due or (state.ticket and state.ticket * 1000)
    or (next_attempt > 0 and oldest and next_attempt) or oldest or now
  local due = math.max(scheduled, next_attempt)
  if state.setback and not (wave and wave.token and due > now) then
    due = tonumber(state.setback_since) or now
  end
  return math.max(math.floor(now - due), 0) / 1000
end

-- Return one endpoint's status, or an error reply if its format is unknown.
local function read_status(state_key, events_key, batch_key, dead_key, log_key, rate_key,
  prepared_key, prepared_at_key, rows_key, refusals_key)
--@include _reading_state
--@include _reading_wave
  local wave = read_wave()
  local batches = wave and read_batches(wave) or {}
  local waiting, head = redis.call('LLEN', events_key), batches[1] or {}
  local count = waiting + state_number('replay_events')
  for _, batch in ipairs(batches) do count = count + batch.count end
  local oldest = count > 0 and math.min(wave and tonumber(wave.oldest) or now,
    waiting > 0 and tonumber(state.oldest) or now) or nil

  local name = count > 0 and 'scheduled' or 'idle'
  if state.paused then
    name = 'paused'
  elseif is_in_flight(wave) then
    name = 'sending'
  elseif wave and not wave.token then
    name = 'waiting'
  end
  local in_doubt = tonumber(redis.call('HGET', prepared_key, '#')) or 0
  local next_attempt = math.max(name == 'waiting' and wave.due or 0,
    state_number('not_before'), tonumber(redis.call('GET', rate_key)) or 0)
  local is_planned = name == 'waiting' or (name == 'scheduled' and next_attempt > now)
  -- Converting a number to JSON is slow, so the state's own strings are passed on where possible.
  return {
    state = name,
    events = count,
    bytes = state.bytes,
    oldest_age = oldest and (now - oldest) / 1000,
    failures = state.failures,
    failing_since_ms = state.failing_since,
    error = state.error,
    setback = state.setback,
    sender_delay = sender_delay(state, wave, next_attempt, oldest),
    silent_host = state.silent_host,
    silent_at_ms = state.silent_at,
    next_attempt_ms = is_planned and next_attempt or nil,
    dead_letters = (state.dead_events and redis.call('LLEN', dead_key) - state_number('replay') or 0)
      + (in_doubt > 0 and redis.call('ZCOUNT', prepared_at_key, '-inf', '(0') or 0),
    in_doubt = in_doubt,
    rows = redis.call('SCARD', rows_key),
    dead_events = state_number('dead_events') - state_number('replay_events') + in_doubt,
    paused = state.paused,
    unrendered = wave and wave.unrendered or nil,
    refusals = redis.call('SMEMBERS', refusals_key),
    id = head.id,
    culprit = head.culprit and not was_another_refused(log_key, head.id)
      and string.sub(events_of(head), 1, 1000) or nil,
  }
end

local statuses = {}
for first = 1, #KEYS, KEYS_EACH do
  local status = read_status(unpack(KEYS, first, first + KEYS_EACH - 1))
  if status.err then return status end
  statuses[#statuses + 1] = status
end
return reply('statuses', {json = cjson.encode(statuses)})
