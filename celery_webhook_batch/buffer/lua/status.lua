-- Describes an app, and changes nothing.
-- Replies with its state as the tag, and the other fields of an AppStatus.
--@include _batch

local batch = read_batch() or {count = 0}
local waiting = redis.call('LLEN', events_key)
local count = waiting + batch.count + number('replay_events')
local oldest = math.min(tonumber(batch.oldest) or now, waiting > 0 and tonumber(state.oldest) or now)

local name = count > 0 and 'scheduled' or 'idle'
if state.paused then
  name = 'paused'
elseif is_in_flight(batch) then
  name = 'sending'
elseif batch.id and not batch.token then
  name = 'waiting'
end
return reply(name, {
  events = count,
  bytes = number('bytes'),
  oldest_age_ms = count > 0 and now - oldest,
  failures = number('failures'),
  error = state.setback and 'not sent, through no fault of the endpoint: ' .. state.setback
    or state.error,
  next_attempt_ms = name == 'waiting' and batch.due,
  dead_letters = redis.call('LLEN', dead_key) - number('replay'),
  paused = state.paused,
  id = batch.id,
})
