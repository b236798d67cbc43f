-- Appends events to an endpoint's list, all or none, and schedules a flush if one is needed.
--
-- Every call of buffer_event runs this script, so it is written for speed. Its arguments are
-- positional, and are described where they are read below. Rarely needed files are included only
-- where they are used, because Lua creates each function anew on every run.
--
-- Replies:
-- - 'stored', with a ticket if the caller must publish a flush message.
-- - 'room' with used and limit, if the call had no events and only asked whether they would fit.
-- - 'backlog' or 'memory' with used and limit, if the backlog or Redis is too full.
-- - 'overtaking', if an earlier append that must go first has not been stored.

-- The receipt is a key that is set to the nonce for receipt_ms. It shows that this call has run.
local app_id, nonce, receipt_ms = ARGV[1], ARGV[2], ARGV[3]
local digest = ARGV[4] ~= '' and ARGV[4] -- The digest of the idempotency key, if any.
local prepared = ARGV[5] ~= '' and ARGV[5] -- The name of the prepared record that this confirms.
local size = ARGV[6] -- The entries' total bytes.
local limit, lock_ms, delay_ms, -- The backlog's limit is negative if it was checked earlier.
  check_memory, -- 1 to check Redis's memory use.
  in_order, -- 1 if this must not overtake the append that the earlier receipt is for.
  joined -- 1 if many events come as one argument, joined by newlines.
  = struct.unpack('>dddBBB', ARGV[7])
local FIRST_EVENT = 8 -- The entries start here. With none, the call only checks that `size` fits.
--@include _reply
--@include _state
--@include _pushing

local receipt_key, earlier_receipt_key = KEYS[#KEYS], KEYS[#KEYS - 1] -- After the endpoint's keys.
local DAY_MS, MANY_KEYS = 86400000, 1000

local receipt, lock, pace = unpack(redis.call('MGET', receipt_key, lock_key, pace_key))
if receipt == nonce then
  -- Write something, because WAIT covers only a connection that has written.
  redis.call('PEXPIRE', receipt_key, receipt_ms)
  return reply('stored', {ticket = state.ticket}) -- The first reply, now lost, may have had it.
end
if in_order == 1 and redis.call('GET', earlier_receipt_key) ~= nonce then
  return reply('overtaking')
end

local is_repeat = digest and (tonumber(redis.call('ZSCORE', seen_key, digest)) or 0) > now
-- A record in doubt can be confirmed both by an operator's replay and by the process that prepared
-- it. Only the first confirmation stores the events.
if prepared and redis.call('SISMEMBER', purged_key, prepared) == 1 then
  is_repeat = true
elseif prepared then
--@include _prepared
  local events_left = redis.call('HGET', prepared_key, '#' .. prepared)
  if events_left then -- Some events have been erased since, so store what is left of the record.
    ARGV[FIRST_EVENT], joined = select(2, read_prepared(prepared)), 1
    size = #ARGV[FIRST_EVENT] - events_left + 1
  end
  if remove_prepared(prepared) then
    redis.call('SADD', purged_key, prepared)
    redis.call('PEXPIRE', purged_key, 7 * DAY_MS)
  end
end
if limit < 0 or is_repeat then
  run_even_if_full()
elseif state_number('bytes') + size > limit then
  return reply('backlog', {used = state_number('bytes'), limit = limit})
else
  local refusal = memory_refusal(size, check_memory == 1, pace)
  if refusal then return reply('memory', refusal) end
end
if #ARGV < FIRST_EVENT then return reply('room', {used = state_number('bytes'), limit = limit}) end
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
    -- Redis blocks while it frees an expired key, so the recovery sweep unlinks a large set first.
    redis.call('PEXPIRE', seen_key, 7 * DAY_MS)
    redis.call('ZADD', seen_index_key, now + DAY_MS, app_id)
    redis.call('PEXPIRE', seen_index_key, 7 * DAY_MS)
  end
end

-- The usual case is that a flush is already scheduled. The endpoint is then in the shard's index,
-- unless Redis has lost the index, so that is repaired at most once a second.
if lock then
  if state.marked == now then redis.call('ZADD', index_key, 'NX', now, app_id) end
  return {'stored'}
end
--@include _schedule
return reply('stored', {ticket = schedule(delay_ms)})
