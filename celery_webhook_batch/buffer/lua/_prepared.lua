-- Events that were stored just before their transaction's commit, one record for each append.
-- A record's name ends in its number of events. Its score is when it falls into doubt; once it
-- has, DOUBT is taken off the score, which makes that negative. The field `#` counts such events.
-- If an erasure has taken some of a record's events, the field `#<name>` counts those that are left.
local DOUBT = 2 ^ 50

local function events_in(name)
  return tonumber(redis.call('HGET', prepared_key, '#' .. name) or string.match(name, '%d+$'))
end

local function is_in_doubt(name)
  return (tonumber(redis.call('ZSCORE', prepared_at_key, name)) or 0) < 0
end

-- Returns the record's idempotency key as JSON, and its entries joined by newlines; or nothing.
local function read_prepared(name)
  return string.match(redis.call('HGET', prepared_key, name) or '', '^([^\n]*)\n(.*)$')
end

local function index_prepared()
  local first = redis.call('ZRANGEBYSCORE', prepared_at_key, 0, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)
  if redis.call('EXISTS', prepared_at_key) == 1 then
    redis.call('ZADD', prepared_index_key, first[2] or '+inf', app_id)
  else
    redis.call('DEL', prepared_key)
    redis.call('ZREM', prepared_index_key, app_id)
  end
end

-- Returns whether the record was in doubt.
local function remove_prepared(name)
  local was_in_doubt = is_in_doubt(name)
  local doubted_events = was_in_doubt and events_in(name)
  redis.call('HDEL', prepared_key, name, '#' .. name)
  redis.call('ZREM', prepared_at_key, name)
  if was_in_doubt then redis.call('HINCRBY', prepared_key, '#', -doubted_events) end
  index_prepared()
  return was_in_doubt
end
