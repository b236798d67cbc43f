-- Appends events, all or none, and takes the debounce lock if a flush is needed.
-- Replies 'stored', perhaps with a ticket; 'room' with used and limit; or a refusal: 'backlog' or
-- 'memory' with used and limit, or 'overtaking'.
--
-- This is what every call pays for. So its arguments are few and positional, and what is seldom
-- needed is included where it is used, since Lua makes each function anew at every run.
local app_id, nonce, receipt_ms = ARGV[1], ARGV[2], ARGV[3] -- The receipt gets the nonce.
local digest = ARGV[4] ~= '' and ARGV[4] -- Of the idempotency key.
local prepared = ARGV[5] ~= '' and ARGV[5] -- The name of the record that this confirms.
local size = ARGV[6]
local limit, lock_ms, delay_ms, -- The limit is negative if the events were admitted earlier.
  check_memory,
  in_order, -- 1 if this must not overtake the append that the earlier receipt is for.
  joined -- 1 if many events come as one argument, joined by newlines.
  = struct.unpack('>dddBBB', ARGV[7])
local FIRST_EVENT = 8 -- With no event, the call only asks for room.
--@include _reply
--@include _state
--@include _pushing

local receipt_key, earlier_receipt_key = KEYS[#KEYS], KEYS[#KEYS - 1] -- After the app's keys.
local DAY_MS, MANY_KEYS = 86400000, 1000

local receipt, lock, pace = unpack(redis.call('MGET', receipt_key, lock_key, pace_key))
if receipt == nonce then
  redis.call('PEXPIRE', receipt_key, receipt_ms) -- WAIT covers only a connection that has written.
  return reply('stored', {ticket = state.ticket}) -- The reply that was lost may have carried it.
end
if in_order == 1 and redis.call('GET', earlier_receipt_key) ~= nonce then return reply('overtaking') end

local is_repeat = digest and (tonumber(redis.call('ZSCORE', seen_key, digest)) or 0) > now
-- A record in doubt can be confirmed both by a replay and by its own process. The first counts.
if prepared and redis.call('SISMEMBER', purged_key, prepared) == 1 then
  is_repeat = true
elseif prepared then
--@include _prepared
  local left = redis.call('HGET', prepared_key, '#' .. prepared)
  if left then -- The caller does not know that some of its events have been erased.
    ARGV[FIRST_EVENT], joined = select(2, read_prepared(prepared)), 1
    size = #ARGV[FIRST_EVENT] - left + 1
  end
  if remove_prepared(prepared) then
    redis.call('SADD', purged_key, prepared)
    redis.call('PEXPIRE', purged_key, 7 * DAY_MS)
  end
end
if limit < 0 or is_repeat then
  run_even_if_full()
elseif number('bytes') + size > limit then
  return reply('backlog', {used = number('bytes'), limit = limit})
else
  local refusal = lack_of_memory(size, check_memory == 1, pace)
  if refusal then return reply('memory', refusal) end
end
if #ARGV < FIRST_EVENT then return reply('room', {used = number('bytes'), limit = limit}) end
if is_repeat then
  redis.call('SET', receipt_key, nonce, 'PX', receipt_ms)
  return {'stored'}
end

if joined == 1 then
--@include _entries
  push_entries(split_lines(ARGV[FIRST_EVENT]), 1, size)
else
  push_entries(ARGV, FIRST_EVENT, size)
end
redis.call('SET', receipt_key, nonce, 'PX', receipt_ms)

if digest then
  local expired = math.min(redis.call('ZCOUNT', seen_key, '-inf', now), 100)
  if expired > 0 then redis.call('ZREMRANGEBYRANK', seen_key, 0, expired - 1) end
  redis.call('ZADD', seen_key, now + DAY_MS, digest)
  if redis.call('ZCARD', seen_key) < MANY_KEYS then
    redis.call('PEXPIRE', seen_key, DAY_MS)
  else
    -- Redis frees an expired key all at once, so recovery unlinks a large one before it expires.
    redis.call('PEXPIRE', seen_key, 7 * DAY_MS)
    redis.call('ZADD', seen_index_key, now + DAY_MS, app_id)
    redis.call('PEXPIRE', seen_index_key, 7 * DAY_MS)
  end
end

-- The usual case: a flush is announced already. The index is right unless Redis has lost it, which
-- is looked at once a second.
if lock then
  if state.marked == now then redis.call('ZADD', index_key, 'NX', now, app_id) end
  return {'stored'}
end
--@include _schedule
return reply('stored', {ticket = schedule(delay_ms)})
