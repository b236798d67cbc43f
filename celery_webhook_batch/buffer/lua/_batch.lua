-- Moves events into and out of the processing hash.
--@include _common

-- Strings, since Redis is slow to convert a number.
local LOG_LAST, LOG_SECONDS, STATS_SECONDS = '99', '604800', '2592000'
local SLOW_MS = 500

-- The processing hash without its events, or false.
local function current()
  local f = redis.call('HMGET', batch,
    'id', 'token', 'due', 'form', 'count', 'bytes', 'unsure', 'request', 'oldest')
  return f[1] and {id = f[1], token = f[2], due = tonumber(f[3]), form = f[4],
    count = tonumber(f[5]), bytes = tonumber(f[6]), unsure = f[7], request = f[8], oldest = f[9]}
end

local function is_in_flight(B)
  return B and B.token and B.due > now
end

local function forget_failures()
  drop('failures', 'failing_since', 'error')
end

-- Add an attempt to the delivery log and the counters. Neither may stop a delivery.
local function record(outcome, duration_ms, bucket, entry)
  if redis.pcall('LPUSH', log, string.format('%.0f %s ', now, duration_ms) .. entry) ~= 1 then
    redis.pcall('LTRIM', log, '0', LOG_LAST)
  end
  redis.pcall('EXPIRE', log, LOG_SECONDS)
  redis.pcall('HINCRBY', stats, 'attempts:' .. outcome, '1')
  if bucket then
    redis.pcall('HINCRBY', stats, 'duration:' .. bucket, '1')
    redis.pcall('HINCRBY', stats, 'duration_ms', duration_ms)
  end
  redis.pcall('EXPIRE', stats, STATS_SECONDS)
end

local function was_slow()
  local last = redis.pcall('LINDEX', log, 0)
  return type(last) == 'string' and (tonumber(string.match(last, '^%d+ (%d+)')) or 0) >= SLOW_MS
end

-- Dissolve the batch: its events return to the head of the list, to be cut again under new ids.
local function put_back(B)
  local parts = {}
  for i, event in ipairs(split_lines(redis.call('HGET', batch, 'events'))) do
    parts[B.count + 1 - i] = event
  end
  if redis.call('EXISTS', events) == 1 then
    redis.call('LPUSH', arrivals, num('taken') .. ' ' .. num('oldest'))
  end
  for i = 1, B.count, 1000 do
    redis.call('LPUSH', events, unpack(parts, i, math.min(i + 999, B.count)))
  end
  put('taken', num('taken') - B.count, 'oldest', B.oldest)
  redis.call('DEL', batch)
end

-- Make the batch a dead letter. It keeps its id, time and form, and so its body.
local function bury(B)
  local f = redis.call('HMGET', batch, 'time', 'events')
  local head = cjson.encode({id = B.id, time = f[1], form = B.form, count = B.count,
    bytes = B.bytes, oldest = B.oldest, died = now, error = S.error or ''})
  redis.call('RPUSH', dead, head .. '\n' .. f[2])
  put('dead_bytes', num('dead_bytes') + B.bytes, 'dead_events', num('dead_events') + B.count)
  redis.call('DEL', batch)
  forget_failures()
end

-- Do what an operator asked for the stuck batch: 'skip' or 'split'.
local function carry_out(request, B)
  if request == 'skip' then
    bury(B)
  else
    put_back(B)
    put('singles', num('singles') + B.count)
    forget_failures()
  end
end

-- Leave the batch until `due`, under a fresh ticket so that only one message waits for it.
local function wait_until(due)
  spend_ticket()
  put('ticket', new_ticket())
  redis.call('ZADD', index, due, app)
  return {S.ticket, due - now}
end
