-- Functions that schedule an endpoint's next flush. They need _state.lua, app_id and lock_ms.
--
-- To schedule (or announce) a flush is to take the debounce lock and return a ticket. The caller
-- then publishes a flush message with that ticket. While the lock is held, new events need no
-- message of their own.

local LONGEST_LOCK_MS = 600000

-- Return the ticket for a flush that may begin at `start`. It is that time, in seconds.
local function new_ticket(start)
  return string.format('%.6f', start / 1000 + clock[2] % 1000 / 1000000)
end

-- Forget the scheduled flush and free the lock. A message that still has its ticket will do
-- nothing.
local function discard_ticket()
  redis.call('DEL', lock_key)
  clear_state('ticket', 'announced', 'crowded')
end

-- Have the recovery sweep check the endpoint at `time`, or never if that is '+inf'.
local function sweep_at(time)
  redis.call('ZADD', index_key, time, app_id)
end

-- Take the debounce lock, and return the ticket for a flush that begins at `start`. Return false if
-- the lock is held. Until the flush begins, each repeat returns the same ticket and doubles the
-- lock's timeout.
local function announce(start)
  local remaining_ms = redis.call('PTTL', lock_key)
  if remaining_ms > 0 then
    sweep_at(now + remaining_ms)
    return false
  end
  local timeout_ms = start - now
    + math.min(lock_ms * 2 ^ state_number('announced'), math.max(lock_ms, LONGEST_LOCK_MS))
  set_state('ticket', state.ticket or new_ticket(start),
    'announced', math.min(state_number('announced') + 1, 30))
  redis.call('SET', lock_key, 1, 'PX', timeout_ms)
  sweep_at(now + timeout_ms)
  return state.ticket
end

-- Delete the state of an endpoint that has nothing to send. If it has dead letters, keep the fields
-- that go with them, and keep the endpoint in the index.
local function become_idle()
  local dead_bytes, dead_events = state_number('dead_bytes'), state_number('dead_events')
  local incident, moves = state.incident, state.moves
  redis.call('DEL', state_key, lock_key, arrivals_key)
  state = {}
  if dead_events > 0 then
    if incident then set_state('incident', incident) end
    if moves then set_state('moves', moves) end
    set_state('bytes', dead_bytes, 'dead_bytes', dead_bytes, 'dead_events', dead_events)
    sweep_at('+inf')
  else
    redis.call('ZREM', index_key, app_id)
  end
end

-- Return whether the endpoint has, or may have, events to send, in Redis or in the event log.
local function has_work()
  return state.feed or state_number('replay') > 0 or redis.call('EXISTS', events_key, batch_key) > 0
end

-- Return when a batch that is not full may be sent. An endpoint in the settings waits `delay_ms`
-- for more events. A stored endpoint waits only until `delay_ms` after its last request began.
local function end_of_batching(delay_ms)
  -- With 'maybe', the event log may have nothing to send. Waiting then avoids a busy loop.
  local is_stored = #app_id == 35 and string.find(app_id, '^ep_[0-9a-f]+$')
  if not is_stored or state.feed == 'maybe' or state.feed == 'reading' then
    return now + delay_ms
  end
  local line = redis.pcall('LINDEX', log_key, 0) -- A damaged log must not stop delivery.
  local ended, duration_ms = string.match(type(line) == 'string' and line or '', '^(%d+) (%d+)')
  return ended and math.min(ended - duration_ms, now) + delay_ms or now
end

-- Schedule the endpoint's next flush if it needs one. Return a ticket if the caller must run or
-- publish that flush, and otherwise false.
--
-- New events wait up to `delay_ms` for more to join their batch. A flush that cannot start within
-- `lookahead_ms` is left to the recovery sweep.
local function schedule(delay_ms, lookahead_ms)
  local due, token, lacks_probe = unpack(redis.call('HMGET', batch_key, 'due', 'token', 'lonely'))
  -- If the test of a refused event was waiting for a later event and one has come, retry at once.
  if lacks_probe and not token
    and (state.feed == 'new' or redis.call('EXISTS', events_key) == 1) then
    due = now
    redis.call('HDEL', batch_key, 'lonely')
    redis.call('HSET', batch_key, 'due', due)
    discard_ticket()
  end
  local earliest = math.max(tonumber(due) or 0, not token and state_number('not_before') or 0)
  if state.paused or (state.parked and has_work()) then
    sweep_at('+inf')
  elseif not has_work() then
    become_idle()
  elseif earliest > now + (not token and lookahead_ms or 0) then
    sweep_at(earliest)
  else
    local waits_for_more = not due and state.feed ~= 'more' and delay_ms
    return announce(math.max(earliest, now, waits_for_more and end_of_batching(delay_ms) or 0))
  end
  return false
end
