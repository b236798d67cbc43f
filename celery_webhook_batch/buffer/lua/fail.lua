-- Settles a failed attempt, if the caller still owns the batch.
-- ARGV: token, batch id, the attempt's duration (ms), its bucket, its log entry, its error,
--       its kind, the verdict ('retry', 'split' or 'gone'), whether it may have been accepted,
--       the wait before a retry (ms), retry_for (ms), when_exhausted ('' if the endpoint's is not known).
-- Returns {result, next}: 'stale', 'retry', 'split', 'skip', 'gone' or 'exhausted',
-- and {ticket, wait} or nothing.
--@include _batch

local token, id, duration_ms, bucket, entry, reason, kind, verdict, unsure = unpack(ARGV, 3, 11)
local wait_ms, retry_for_ms, when_exhausted = tonumber(ARGV[12]), tonumber(ARGV[13]), ARGV[14]
-- Few enough that an app soon regains full batches, should the 413s have been a passing fault.
local CAPPED_BATCHES = 50

local B = current()
if not B or B.token ~= token or B.id ~= id then return {'stale'} end

redis.call('HDEL', batch, 'token')
redis.call('HSET', batch, 'due', now + wait_ms)
if unsure == '1' then
  B.unsure = true
  redis.call('HSET', batch, 'unsure', 1)
elseif verdict == 'split' then
  -- A body that is too large cannot have been accepted earlier. A second 413 then splits it.
  redis.call('HDEL', batch, 'unsure')
end
put('failures', num('failures') + 1, 'failing_since', S.failing_since or now, 'error', reason)
record(kind, duration_ms, bucket, entry)
spend_ticket()

-- Refused even alone, so a smaller size is no help.
if verdict == 'split' and B.count == 1 then drop('capped') end

local exhausted = now - num('failing_since') >= retry_for_ms
  and (when_exhausted ~= '' or B.form == 'unknown')
local result = 'retry'
if B.request then
  result = B.request
  carry_out(B.request, B)
elseif verdict == 'split' and B.count > 1 and not B.unsure then
  -- New ids would defeat the receiver's check for repeats, had it accepted these events.
  result = 'split'
  put_back(B)
  put('cap', math.floor((B.bytes + B.count) / 2), 'capped', CAPPED_BATCHES)
  forget_failures()
elseif verdict ~= 'gone' and exhausted and when_exhausted == 'skip' then
  result = 'skip'
  bury(B)
elseif not S.paused then
  if verdict ~= 'gone' and not exhausted then return {result, wait_until(now + wait_ms)} end
  result = verdict == 'gone' and 'gone' or 'exhausted'
  put('paused', result)
end
local ticket = schedule()
return {result, ticket and {ticket, 0}}
