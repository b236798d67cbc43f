-- Names an endpoint's keys, which keys.py describes, and loads its state hash. Times are in
-- milliseconds by Redis's clock, unless stated otherwise.
--
-- The fields of the state hash:
-- - format: the version of the stored format. It is 3, or 1 or 2 if only an earlier release has
--   written the state.
-- - bytes: the size of all stored events.
-- - dead_bytes, dead_events: the size and the number of the events in dead letters.
-- - ticket: identifies the scheduled flush. It is that flush's earliest start, in seconds.
-- - announced: how many times that flush has been scheduled.
-- - failures, failing_since, error: how often the first batch has failed, since when, and why.
-- - silent_host, silent_at: if the last attempt got no HTTP answer, a digest of its host and when.
-- - setback, setbacks, setback_since: the last failure on the sender's side, how many came in a
--   row, and when the first of them was.
-- - crowded: the endpoint is slow, and its flush waits for one of the slots for slow endpoints.
-- - paused: operator, gone or exhausted. For a stored endpoint it can only be gone, and only until
--   that has been written to the database.
-- - parked: a flush found the endpoint paused or otherwise held back in the database, so no flush
--   is scheduled. Only the database says whether that is still so.
-- - feed: set if the event log may have deliveries that are not yet in Redis. It is new (some were
--   published), maybe (unknown), more (the last read left some) or reading (a read is under way).
-- - taken: the position of the first waiting event, which grows as events leave the list.
-- - oldest: when the first waiting event arrived.
-- - marked: when an arrival time was last recorded.
-- - cap, capped: the lower size limit after a 413, and for how many more batches it holds.
-- - singles, narrow: after a split or a refusal, the next `singles` events go in batches of at most
--   `narrow` events, or of 1 if that is not set.
-- - refused_since: when the endpoint began to refuse the current events.
-- - incident: the app_failing signal has been sent, and app_recovered has not.
-- - width: how many requests may be in flight at once after a failure.
-- - not_before: the next flush's earliest start, after a rate limit or a sender-side failure.
-- - expiry_margin: events that expire within this time are dropped. See widen_expiry_margin.lua.
-- - replay, replay_events: how many dead letters, counted from the first, are to be sent again, and
--   how many events they hold.
-- - moves: how many times events have moved in a way that can hide them from a scan under way.

-- The order is that of keys.py. A plain append passes only the keys on the first line.
local state_key, events_key, batch_key, lock_key, index_key, arrivals_key, pace_key,
  dead_key, log_key, stats_key, purged_key, rate_key, seen_key, seen_index_key,
  prepared_key, prepared_at_key, prepared_index_key, rows_key, settled_key, feeder_key,
  resends_key, refusals_key, erasures_key, answers_key = unpack(KEYS)

--@include _reading_state

-- Set fields of the state. The arguments are field, value, field, value and so on.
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

local function forget_setback()
  clear_state('setback', 'setbacks', 'setback_since')
end

-- Record that events have moved. Call this when events go from a batch back to a list, or when
-- positions in a list shift, so that an erasure knows to scan again.
local function count_move()
  set_state('moves', state_number('moves') + 1)
end

-- Let the rest of the script write even if Redis is at maxmemory. Redis decides by a script's first
-- write, and always allows a deletion, so this deletes a field that does not exist.
local function run_even_if_full()
  redis.call('HDEL', state_key, '')
end
