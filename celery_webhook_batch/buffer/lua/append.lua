-- Appends events, all or none, and takes the debounce lock if a flush is needed.
-- KEYS 11: the receipt, which makes a second copy of this call append nothing.
-- KEYS 12, if given: the receipt of an earlier append that this one must not overtake.
-- ARGV: receipt value and time (ms), the events' bytes, backlog limit (-1: admitted already),
--       whether to check memory, idempotency digest or '', then the events (none: only ask for room).
-- Returns a ticket, nothing, {'room', used, limit}, or a refusal: {'backlog' | 'memory' | 'order', ...}.
--@include _common

local receipt, earlier, receipt_value, receipt_ms = KEYS[11], KEYS[12], ARGV[3], ARGV[4]
local size, limit, check_memory, digest = tonumber(ARGV[5]), tonumber(ARGV[6]), ARGV[7], ARGV[8]
local FIRST, DAY_MS = 9, 86400000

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
if #ARGV < FIRST then return {'room', num('bytes'), limit} end
if is_repeat then
  redis.call('SET', receipt, receipt_value, 'PX', receipt_ms)
  return false
end

local length
for i = FIRST, #ARGV, 1000 do
  length = redis.call('RPUSH', events, unpack(ARGV, i, math.min(i + 999, #ARGV)))
end
redis.call('SET', receipt, receipt_value, 'PX', receipt_ms)

-- Events carry no time of their own. One mark a second tells the age of the oldest.
local before = length - (#ARGV - FIRST + 1)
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
  redis.call('PEXPIRE', seen, DAY_MS)
end
-- The usual case, kept short. NX: the entry is already right, unless it is missing.
if redis.call('EXISTS', lock) == 1 then
  redis.call('ZADD', index, 'NX', clock[1] .. '000', app)
  return false
end
return schedule()
