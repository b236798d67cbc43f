-- Functions for prepared events: events that were stored just before their transaction's commit.
--
-- There is one record for each append, and its name ends in its number of events. If an erasure has
-- removed some of the events, the field `#<name>` counts those that are left.
--
-- A record is in doubt if nobody has confirmed or cancelled it in time. Its score in prepared-at is
-- the time when that happens. Once it has, DOUBT is subtracted, which makes the score negative. The
-- field `#` counts the events in doubt.
local DOUBT = 2 ^ 50

local function prepared_event_count(name)
  return tonumber(redis.call('HGET', prepared_key, '#' .. name) or string.match(name, '%d+$'))
end

local function is_in_doubt(name)
  return (tonumber(redis.call('ZSCORE', prepared_at_key, name)) or 0) < 0
end

-- Return a record's idempotency key as JSON, and its entries joined by newlines. Return nil if
-- there is no such record.
local function read_prepared(name)
  return string.match(redis.call('HGET', prepared_key, name) or '', '^([^\n]*)\n(.*)$')
end

-- Update the endpoint's place in the shard's index of prepared events, after its records changed.
local function index_prepared()
  local first = redis.call('ZRANGEBYSCORE', prepared_at_key, 0, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)
  if redis.call('EXISTS', prepared_at_key) == 1 then
    redis.call('ZADD', prepared_index_key, first[2] or '+inf', app_id)
  else
    redis.call('DEL', prepared_key)
    redis.call('ZREM', prepared_index_key, app_id)
  end
end

-- Delete a record, and return whether it was in doubt.
local function remove_prepared(name)
  local was_in_doubt = is_in_doubt(name)
  local doubted_events = was_in_doubt and prepared_event_count(name)
  redis.call('HDEL', prepared_key, name, '#' .. name)
  redis.call('ZREM', prepared_at_key, name)
  if was_in_doubt then redis.call('HINCRBY', prepared_key, '#', -doubted_events) end
  index_prepared()
  return was_in_doubt
end
