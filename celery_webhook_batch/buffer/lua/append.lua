-- Appends events, all or none, and takes the debounce lock if a flush is needed.
-- Its arguments alone are positional, since named ones made every call a sixth slower.
-- Replies 'stored', perhaps with a ticket; 'room' with used and limit; or a refusal: 'backlog' or
-- 'memory' with used and limit, or 'overtaking'.
local app_id, lock_ms, delay_ms = ARGV[1], tonumber(ARGV[2]), ARGV[9]
local nonce, receipt_ms = ARGV[3], ARGV[4] -- What this call writes in its receipt, and for how long.
local size, limit = tonumber(ARGV[5]), tonumber(ARGV[6]) -- No limit if they were admitted earlier.
local check_memory = ARGV[7] == '1'
local digest = ARGV[8] ~= '' and ARGV[8] -- Of the idempotency key.
local has_headings = ARGV[10] == '1' -- Whether any entry has more than the event's JSON.
local prepared = ARGV[11] ~= '' and ARGV[11] -- The name of the record that this confirms.
local in_order = ARGV[12] == '1' -- Do not overtake the append that the earlier receipt is for.
local joined = ARGV[13] == '1' -- Many events come as one argument, joined by newlines.
local FIRST_EVENT = 14 -- With no event, the call only asks for room.
--@include _reply
--@include _state
--@include _prepared
--@include _room

local receipt_key, earlier_receipt_key = KEYS[#KEYS], KEYS[#KEYS - 1] -- After the app's keys.
local DAY_MS, MANY_KEYS = 86400000, 1000

if redis.call('GET', receipt_key) == nonce then
  redis.call('PEXPIRE', receipt_key, receipt_ms) -- WAIT covers only a connection that has written.
  return reply('stored', {ticket = state.ticket}) -- The reply that was lost may have carried it.
end
if in_order and redis.call('GET', earlier_receipt_key) ~= nonce then return reply('overtaking') end

local is_repeat = digest and (tonumber(redis.call('ZSCORE', seen_key, digest)) or 0) > now
-- A record in doubt can be confirmed both by a replay and by its own process. The first counts.
if prepared and redis.call('SISMEMBER', purged_key, prepared) == 1 then
  is_repeat = true
elseif prepared and remove_prepared(prepared) then
  redis.call('SADD', purged_key, prepared)
  redis.call('PEXPIRE', purged_key, 7 * DAY_MS)
end
if not limit or is_repeat then
  run_even_if_full()
elseif number('bytes') + size > limit then
  return reply('backlog', {used = number('bytes'), limit = limit})
else
  local refusal = lack_of_memory(size, check_memory)
  if refusal then return reply('memory', refusal) end
end
if #ARGV < FIRST_EVENT then return reply('room', {used = number('bytes'), limit = limit}) end
if is_repeat then
  redis.call('SET', receipt_key, nonce, 'PX', receipt_ms)
  return {'stored'}
end

if joined then
  push_entries(split_lines(ARGV[FIRST_EVENT]), 1, ARGV[5])
else
  push_entries(ARGV, FIRST_EVENT, ARGV[5])
end
redis.call('SET', receipt_key, nonce, 'PX', receipt_ms)
if has_headings then require_format(2) end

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

-- The usual case: a flush is announced already. The index is right, unless it lacks the app.
if redis.call('EXISTS', lock_key) == 1 then
  redis.call('ZADD', index_key, 'NX', clock[1] .. '000', app_id)
  return {'stored'}
end
return reply('stored', {ticket = schedule(tonumber(delay_ms))})
