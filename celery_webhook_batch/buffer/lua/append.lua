-- Appends events, all or none, and takes the debounce lock if a flush is needed.
-- KEYS 12: the receipt, which makes a second copy of this call append nothing.
-- KEYS 13, if given: the receipt of an earlier append that this one must not overtake.
-- ARGV: receipt value and time (ms), the events' bytes, backlog limit (-1: admitted already),
--       whether to check memory, idempotency digest or '', the events joined by newlines
--       ('': only ask for room). Some Redis services limit the number of arguments.
-- Returns a ticket, nothing, {'room', used, limit}, or a refusal: {'backlog' | 'memory' | 'order', ...}.
--@include _common

local receipt, earlier, receipt_value, receipt_ms = KEYS[12], KEYS[13], ARGV[3], ARGV[4]
local size, limit, check_memory, digest = tonumber(ARGV[5]), tonumber(ARGV[6]), ARGV[7], ARGV[8]
local joined = ARGV[9]
local DAY_MS, MANY_KEYS = 86400000, 1000

if redis.call('GET', receipt) == receipt_value then
  return S.ticket or false -- The reply that was lost may have carried it.
end
if earlier and redis.call('GET', earlier) ~= receipt_value then return {'order', 0, 0} end

local is_repeat = digest ~= '' and (tonumber(redis.call('ZSCORE', seen, digest)) or 0) > now
if limit < 0 or is_repeat then
  run_even_if_full()
elseif num('bytes') + size > limit then
  return {'backlog', num('bytes'), limit}
elseif check_memory == '1' then
  local info = redis.pcall('INFO', 'memory') -- An ACL may forbid it.
  if type(info) == 'string' then
    local most = tonumber(string.match(info, '\nmaxmemory:(%d+)')) or 0
    local used = tonumber(string.match(info, '\nused_memory:(%d+)')) or 0
    if most > 0 and used + size > most * 0.9 then return {'memory', used, most} end
  end
end
if joined == '' then return {'room', num('bytes'), limit} end
if is_repeat then
  redis.call('SET', receipt, receipt_value, 'PX', receipt_ms)
  return false
end

local added, length = split_lines(joined)
for i = 1, #added, 1000 do
  length = redis.call('RPUSH', events, unpack(added, i, math.min(i + 999, #added)))
end
redis.call('SET', receipt, receipt_value, 'PX', receipt_ms)

-- Events carry no time of their own. One mark a second tells the age of the oldest.
local before = length - #added
if before == 0 or not S.format then
  put('bytes', num('bytes') + size, 'oldest', now, 'marked', now)
elseif now - num('marked') >= 1000 then
  redis.call('RPUSH', arrivals, (num('taken') + before) .. ' ' .. now)
  put('bytes', num('bytes') + size, 'marked', now)
else
  redis.call('HINCRBY', state, 'bytes', ARGV[5])
end

if digest ~= '' then
  local expired = math.min(redis.call('ZCOUNT', seen, '-inf', now), 100)
  if expired > 0 then redis.call('ZREMRANGEBYRANK', seen, 0, expired - 1) end
  redis.call('ZADD', seen, now + DAY_MS, digest)
  if redis.call('ZCARD', seen) < MANY_KEYS then
    redis.call('PEXPIRE', seen, DAY_MS)
  else
    -- Redis frees an expired key all at once, so recovery unlinks a large one before it expires.
    redis.call('PEXPIRE', seen, 7 * DAY_MS)
    redis.call('ZADD', seen_index, now + DAY_MS, app)
    redis.call('PEXPIRE', seen_index, 7 * DAY_MS)
  end
end
-- The usual case, kept short. NX: the entry is already right, unless it is missing.
if redis.call('EXISTS', lock) == 1 then
  redis.call('ZADD', index, 'NX', clock[1] .. '000', app)
  return false
end
return schedule()
