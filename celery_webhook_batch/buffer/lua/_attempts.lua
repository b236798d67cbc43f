-- Functions for the scripts that record the outcome of an attempt.
--@include _wave

-- These are strings, because Redis is slow to convert a Lua number.
local LAST_LOG_INDEX, DAY_SECONDS, WEEK_SECONDS, MONTH_SECONDS = '99', '86400', '604800', '2592000'

-- Return the reply for a caller that has lost its claim: 'purged', or 'stale' after a takeover.
local function lost_claim_reply()
  local was_purged = redis.call('SISMEMBER', purged_key, args.token) == 1
  -- Include the ticket: this may be a second copy of a call whose first reply carried it and was
  -- lost.
  return reply(was_purged and 'purged' or 'stale', {ticket = state.ticket})
end

local function count_failure(reason)
  set_state('failures', state_number('failures') + 1, 'failing_since', state.failing_since or now,
    'error', reason)
end

-- Record that the rate limit allows no request before `time`. This has a key of its own, because
-- the state hash is deleted when the endpoint becomes idle.
local function rate_limit_until(time)
  if time > now and time > (tonumber(redis.call('GET', rate_key)) or 0) then
    run_even_if_full()
    redis.call('SET', rate_key, time, 'PX', time - now)
  end
end

-- Delay the next flush for the rate limit, but by at most a minute. A flush then checks again,
-- because nothing notifies Redis when a limit in the settings changes.
local function wait_for_rate_limit(wait_ms)
  set_state('not_before', now + math.min(wait_ms, 60000))
end

-- Add an attempt to the endpoint's log and to the counters. The writes use pcall, because an error
-- in them must not stop a delivery.
--
-- `attempt` has outcome, duration_ms and log_entry. It also has bucket (of the histogram) if the
-- attempt was timed, pace if the endpoint's pace has changed, and host (a digest) if one was tried.
local function log_attempt(attempt)
  forget_setback()
  if attempt.host and attempt.outcome == 'error' then
    set_state('silent_host', attempt.host, 'silent_at', now)
  elseif attempt.host then
    clear_state('silent_host', 'silent_at')
    redis.pcall('ZADD', answers_key, string.format('%.0f', now), attempt.host)
    redis.pcall('ZREMRANGEBYSCORE', answers_key, '0',
      string.format('%.0f', now - DAY_SECONDS * 1000))
    redis.pcall('EXPIRE', answers_key, DAY_SECONDS)
  end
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
