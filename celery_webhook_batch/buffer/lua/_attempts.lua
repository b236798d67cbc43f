-- What the scripts that settle attempts share.
--@include _wave

-- Strings, since Redis is slow to convert a number.
local LAST_LOG_INDEX, WEEK_SECONDS, MONTH_SECONDS = '99', '604800', '2592000'

-- Why the caller no longer owns its wave: 'purged', or 'stale' after a takeover.
local function lost_claim()
  local was_purged = redis.call('SISMEMBER', purged_key, args.token) == 1
  -- This may be a second copy of a call, whose lost reply carried the ticket.
  return reply(was_purged and 'purged' or 'stale', {ticket = state.ticket})
end

local function count_failure(reason)
  set_state('failures', number('failures') + 1, 'failing_since', state.failing_since or now,
    'error', reason)
end

-- The rate limit allows no request before `time`. Its key outlives the state of an idle app.
local function hold_until(time)
  if time > now and time > (tonumber(redis.call('GET', rate_key)) or 0) then
    run_even_if_full()
    redis.call('SET', rate_key, time, 'PX', time - now)
  end
end

-- Put the next flush off for the rate limit. It looks again each minute, since nothing tells Redis
-- when a limit in the settings changes.
local function wait_for_rate_limit(wait_ms)
  set_state('not_before', now + math.min(wait_ms, 60000))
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
