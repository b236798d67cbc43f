-- Announcing an app's next flush. It needs _state, app_id and lock_ms.

local LONGEST_LOCK_MS = 600000

-- A ticket is the time, in seconds, from which its flush may start.
local function new_ticket(start)
  return string.format('%.6f', start / 1000 + clock[2] % 1000 / 1000000)
end

-- Forget the announced flush. A message that still carries its ticket will do nothing.
local function spend_ticket()
  redis.call('DEL', lock_key)
  clear_state('ticket', 'announced')
end

local function recover_at(time)
  redis.call('ZADD', index_key, time, app_id)
end

-- Take the debounce lock if it is free, and return the ticket for a flush that begins at `start`.
-- Until a flush begins, every announcement has the same ticket and doubles the lock's time.
local function announce(start)
  local held_ms = redis.call('PTTL', lock_key)
  if held_ms > 0 then
    recover_at(now + held_ms)
    return false
  end
  local hold_ms = start - now
    + math.min(lock_ms * 2 ^ number('announced'), math.max(lock_ms, LONGEST_LOCK_MS))
  set_state('ticket', state.ticket or new_ticket(start),
    'announced', math.min(number('announced') + 1, 30))
  redis.call('SET', lock_key, 1, 'PX', hold_ms)
  recover_at(now + hold_ms)
  return state.ticket
end

-- Delete the state of an app that has nothing to send. Only dead letters keep it on record.
local function become_idle()
  local dead_bytes, dead_events = number('dead_bytes'), number('dead_events')
  local incident, moves = state.incident, state.moves
  redis.call('DEL', state_key, lock_key, arrivals_key)
  state = {}
  if dead_events > 0 then
    if incident then set_state('incident', incident) end
    if moves then set_state('moves', moves) end
    set_state('bytes', dead_bytes, 'dead_bytes', dead_bytes, 'dead_events', dead_events)
    recover_at('+inf')
  else
    redis.call('ZREM', index_key, app_id)
  end
end

local function has_work()
  return state.feed or number('replay') > 0 or redis.call('EXISTS', events_key, batch_key) > 0
end

-- Arrange the app's next flush, and return a ticket if the caller must see to it.
-- New events wait `delay_ms`. A flush that must wait beyond `lookahead_ms` is left to recovery.
local function schedule(delay_ms, lookahead_ms)
  local due, token, lonely = unpack(redis.call('HMGET', batch_key, 'due', 'token', 'lonely'))
  -- A refused event that only lacked a later one to be tested with is tested as soon as one comes.
  if lonely and not token and (state.feed == 'new' or redis.call('EXISTS', events_key) == 1) then
    due = now
    redis.call('HDEL', batch_key, 'lonely')
    redis.call('HSET', batch_key, 'due', due)
    spend_ticket()
  end
  local earliest = math.max(tonumber(due) or 0, not token and number('not_before') or 0)
  if state.paused or (state.parked and has_work()) then
    recover_at('+inf')
  elseif not has_work() then
    become_idle()
  elseif earliest > now + (not token and lookahead_ms or 0) then
    recover_at(earliest)
  else
    local waits_for_company = not due and state.feed ~= 'more'
    return announce(math.max(earliest, now + (waits_for_company and delay_ms or 0)))
  end
  return false
end
