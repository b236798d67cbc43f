-- The app's one batch: reading it, logging its attempts, and taking it apart.
--@include _app

-- Strings, since Redis is slow to convert a number.
local LAST_LOG_INDEX, WEEK_SECONDS, MONTH_SECONDS = '99', '604800', '2592000'

-- The batch hash without its events, or false.
local function read_batch()
  local id, token, due, form, count, bytes, unsure, request, oldest = unpack(redis.call('HMGET',
    batch_key, 'id', 'token', 'due', 'form', 'count', 'bytes', 'unsure', 'request', 'oldest'))
  return id and {id = id, token = token, due = tonumber(due), form = form, count = tonumber(count),
    bytes = tonumber(bytes), unsure = unsure, request = request, oldest = oldest}
end

local function is_in_flight(batch)
  return batch and batch.token and batch.due > now
end

-- Why the caller no longer owns its batch: 'purged', or 'stale' after a takeover.
local function lost_claim()
  return redis.call('SISMEMBER', purged_key, args.token) == 1 and 'purged' or 'stale'
end

local function count_failure(reason)
  set_state('failures', number('failures') + 1, 'failing_since', state.failing_since or now,
    'error', reason)
end

local function forget_failures()
  clear_state('failures', 'failing_since', 'error')
end

-- Add an attempt to the delivery log and the counters. A failure here must not stop a delivery.
-- An attempt has outcome, duration_ms and log_entry; bucket if it was timed; pace if that changed.
local function log_attempt(attempt)
  clear_state('setback', 'setbacks')
  local line = string.format('%.0f %d ', now, attempt.duration_ms) .. attempt.log_entry
  if redis.pcall('LPUSH', log_key, line) ~= 1 then
    redis.pcall('LTRIM', log_key, '0', LAST_LOG_INDEX)
  end
  redis.pcall('EXPIRE', log_key, WEEK_SECONDS)
  redis.pcall('HINCRBY', stats_key, 'attempts:' .. attempt.outcome, '1')
  if attempt.bucket then
    redis.pcall('HINCRBY', stats_key, 'duration:' .. attempt.bucket, '1')
    redis.pcall('HINCRBY', stats_key, 'duration_ms', attempt.duration_ms)
  end
  if attempt.pace then redis.pcall('SET', pace_key, attempt.pace, 'EX', WEEK_SECONDS) end
  redis.pcall('EXPIRE', stats_key, MONTH_SECONDS)
end

-- Return the batch's events to the head of the list, to be cut again under new ids.
local function put_back(batch)
  local newest_first = {}
  for i, event in ipairs(split_lines(redis.call('HGET', batch_key, 'events'))) do
    newest_first[batch.count + 1 - i] = event
  end
  if redis.call('EXISTS', events_key) == 1 then
    redis.call('LPUSH', arrivals_key, number('taken') .. ' ' .. number('oldest'))
  end
  for i = 1, batch.count, 1000 do
    redis.call('LPUSH', events_key, unpack(newest_first, i, math.min(i + 999, batch.count)))
  end
  set_state('taken', number('taken') - batch.count, 'oldest', batch.oldest)
  redis.call('DEL', batch_key)
end

-- Make the batch a dead letter. It keeps its id, time and form, and so its body.
local function bury(batch)
  local time, joined = unpack(redis.call('HMGET', batch_key, 'time', 'events'))
  local heading = cjson.encode({id = batch.id, time = time, form = batch.form, count = batch.count,
    bytes = batch.bytes, oldest = batch.oldest, died = now, error = state.error or ''})
  redis.call('RPUSH', dead_key, heading .. '\n' .. joined)
  set_state('dead_bytes', number('dead_bytes') + batch.bytes,
    'dead_events', number('dead_events') + batch.count)
  redis.call('DEL', batch_key)
  forget_failures()
end

-- Do what an operator asked for the stuck batch: 'skip' or 'split'.
local function skip_or_split(request, batch)
  if request == 'skip' then
    bury(batch)
  else
    put_back(batch)
    set_state('singles', number('singles') + batch.count)
    forget_failures()
  end
end
