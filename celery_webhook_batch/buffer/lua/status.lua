-- Reads an endpoint's status, and changes nothing.
--
-- Replies 'idle', 'scheduled', 'sending', 'waiting' or 'paused', with the fields from which
-- inspection.py builds an AppStatus.
--@include _wave

-- Return whether a single event other than batch `id` was refused since the endpoint last accepted
-- a request. This reads the log of attempts, because the state is deleted if an endpoint becomes
-- idle after its refused events were skipped.
local function was_another_refused(id)
  for _, line in ipairs(redis.call('LRANGE', log_key, 0, -1)) do
    local logged_id, count, status = string.match(line, '%["([^"]+)", ?(%d+), ?(%w+)')
    if string.find(status or '', '^2') or string.find(line, 'true%]$') then return false end
    if logged_id ~= id and count == '1' and string.find(status, '^4') then return true end
  end
  return false
end

local wave = read_wave()
local batches = wave and read_batches(wave) or {}
local waiting, head = redis.call('LLEN', events_key), batches[1] or {}
local count = waiting + state_number('replay_events')
for _, batch in ipairs(batches) do count = count + batch.count end
local oldest = math.min(wave and tonumber(wave.oldest) or now,
  waiting > 0 and tonumber(state.oldest) or now)

local status_name = count > 0 and 'scheduled' or 'idle'
if state.paused then
  status_name = 'paused'
elseif is_in_flight(wave) then
  status_name = 'sending'
elseif wave and not wave.token then
  status_name = 'waiting'
end
local in_doubt = tonumber(redis.call('HGET', prepared_key, '#')) or 0
local next_attempt = math.max(status_name == 'waiting' and wave.due or 0,
  state_number('not_before'), tonumber(redis.call('GET', rate_key)) or 0)
return reply(status_name, {
  events = count,
  bytes = state_number('bytes'),
  oldest_age_ms = count > 0 and now - oldest,
  failures = state_number('failures'),
  error = state.setback and 'not sent, through no fault of the endpoint: ' .. state.setback
    or state.error,
  next_attempt_ms = (status_name == 'waiting'
    or (status_name == 'scheduled' and next_attempt > now)) and next_attempt,
  dead_letters = redis.call('LLEN', dead_key) - state_number('replay')
    + (in_doubt > 0 and redis.call('ZCOUNT', prepared_at_key, '-inf', '(0') or 0),
  in_doubt = in_doubt,
  rows = redis.call('SCARD', rows_key),
  dead_events = state_number('dead_events') - state_number('replay_events') + in_doubt,
  paused = state.paused,
  unrendered = redis.call('HGET', batch_key, 'unrendered'),
  refusals = redis.call('SMEMBERS', refusals_key),
  id = head.id,
  culprit = head.culprit and not was_another_refused(head.id)
    and string.sub(events_of(head), 1, 1000),
})
