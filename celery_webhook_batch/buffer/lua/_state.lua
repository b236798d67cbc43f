-- An app's keys and its state. Times are milliseconds from Redis's clock.
--
-- The fields of the state hash:
--   format: 3, or 1 or 2 if only an earlier release has written it
--   bytes, dead_bytes, dead_events: all stored events; and those in dead letters
--   ticket, announced: when the announced flush may start, in seconds, and how often it was
--       announced
--   failures, failing_since, error: of the batch at the head
--   setback, setbacks: the last failure on our side, and how many came in a row
--   paused: operator, gone or exhausted. For a stored endpoint, only gone, until its row says so
--   parked: a flush has found that the endpoint's row holds it back, so none is announced. Only
--       the row says whether that is still so
--   feed: new, maybe, more or reading, if the event log may have rows that are not in the
--       window
--   taken, oldest, marked: the head's position and arrival time; the time of the last mark
--   cap, capped: the size limit after a 413, and for how many more batches
--   singles, narrow: how many more events go in batches of at most narrow, or 1, after split or
--       a refusal
--   refused_since, incident, width: when refusals began; whether app_failing was sent; how many
--       requests may go at once after a failure
--   not_before: when a rate limit or a setback lets the next flush start
--   replay, replay_events: how many dead letters, from the first, are to be sent again
--   moves: how often events have moved in a way that can hide them from a search under way

-- In the order of keys.py. A plain append passes only those of the first line.
local state_key, events_key, batch_key, lock_key, index_key, arrivals_key, pace_key,
  dead_key, log_key, stats_key, purged_key, rate_key, seen_key, seen_index_key,
  prepared_key, prepared_at_key, prepared_index_key, rows_key, settled_key, feeder_key,
  resends_key, refusals_key, erasures_key = unpack(KEYS)

-- A copy of the state hash. Change it only through set_state and clear_state.
local state = {}
do
  local flat = redis.call('HGETALL', state_key)
  for i = 1, #flat, 2 do state[flat[i]] = flat[i + 1] end
end
if state.format and state.format ~= '1' and state.format ~= '2' and state.format ~= '3' then
  return redis.error_reply('FORMAT this app is stored in format ' .. state.format ..
    ', which needs a newer celery-webhook-batch')
end

-- A field of the state as a number, or 0.
local function number(field)
  return tonumber(state[field]) or 0
end

-- Takes field, value, field, value.
local function set_state(...)
  local fields = {...}
  if state.format ~= '3' then
    fields[#fields + 1] = 'format'
    fields[#fields + 1] = '3'
  end
  for i = 1, #fields, 2 do state[fields[i]] = fields[i + 1] end
  redis.call('HSET', state_key, unpack(fields))
end

local function clear_state(...)
  local present = false
  for i = 1, select('#', ...) do
    local field = select(i, ...)
    present = present or state[field]
    state[field] = nil
  end
  if present then redis.call('HDEL', state_key, ...) end
end

-- Call this when events go from the wave back to a list, or when a list's positions shift.
local function count_move()
  set_state('moves', number('moves') + 1)
end

-- A full Redis judges a script by its first write, and lets a deletion pass.
local function run_even_if_full()
  redis.call('HDEL', state_key, '')
end
