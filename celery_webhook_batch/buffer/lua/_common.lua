-- The start of every script about one app.
-- KEYS: the app's keys, as keys.py lists them.  ARGV: app id, lock time (ms), then the script's own.
local state, events, batch, lock, index, arrivals, dead, log, stats, seen, seen_index = unpack(KEYS)
local app, lock_ms = ARGV[1], tonumber(ARGV[2])

local FORMAT = '1'
local LONGEST_LOCK_MS = 600000

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- The state hash, kept in step by put and drop.
local S = {}
do
  local flat = redis.call('HGETALL', state)
  for i = 1, #flat, 2 do S[flat[i]] = flat[i + 1] end
end
if S.format and S.format ~= FORMAT then
  return redis.error_reply('FORMAT this app is stored in format ' .. S.format ..
    ', which needs a newer celery-webhook-batch')
end

local function num(field)
  return tonumber(S[field]) or 0
end

local function put(...)
  local fields = {...}
  if not S.format then
    fields[#fields + 1] = 'format'
    fields[#fields + 1] = FORMAT
  end
  for i = 1, #fields, 2 do S[fields[i]] = fields[i + 1] end
  redis.call('HSET', state, unpack(fields))
end

local function drop(...)
  local present = false
  for _, field in ipairs({...}) do
    present = present or S[field]
    S[field] = nil
  end
  if present then redis.call('HDEL', state, ...) end
end

-- A full Redis judges a script by its first write, and lets a deletion pass.
local function run_even_if_full()
  redis.call('HDEL', state, '')
end

local function split_lines(text)
  local lines, from = {}, 1
  repeat
    local stop = string.find(text, '\n', from, true) or #text + 1
    lines[#lines + 1] = string.sub(text, from, stop - 1)
    from = stop + 1
  until from > #text
  return lines
end

local function new_ticket()
  return clock[1] .. '.' .. clock[2]
end

-- Forget the announced flush: any message still on its way will return at once.
local function spend_ticket()
  redis.call('DEL', lock)
  drop('ticket', 'announced')
end

-- Take the lock if it is free. Until a flush starts, each announcement
-- carries the same ticket and holds the lock twice as long as the last.
local function announce()
  local held = redis.call('PTTL', lock)
  if held > 0 then
    redis.call('ZADD', index, now + held, app)
    return false
  end
  local hold = math.min(lock_ms * 2 ^ num('announced'), math.max(lock_ms, LONGEST_LOCK_MS))
  put('ticket', S.ticket or new_ticket(), 'announced', math.min(num('announced') + 1, 30))
  redis.call('SET', lock, 1, 'PX', hold)
  redis.call('ZADD', index, now + hold, app)
  return S.ticket
end

-- Make the app idle. Only dead letters keep it on record.
local function rest()
  local dead_bytes, dead_events = num('dead_bytes'), num('dead_events')
  redis.call('DEL', state, lock, arrivals)
  S = {}
  if dead_events > 0 then
    put('bytes', dead_bytes, 'dead_bytes', dead_bytes, 'dead_events', dead_events)
    redis.call('ZADD', index, '+inf', app)
  else
    redis.call('ZREM', index, app)
  end
end

-- Tell recovery when to look at this app next. Returns a ticket if the caller must publish a flush.
local function schedule()
  if S.paused then
    redis.call('ZADD', index, '+inf', app)
    return false
  end
  local due = tonumber(redis.call('HGET', batch, 'due'))
  if due and due > now then
    redis.call('ZADD', index, due, app)
    return false
  end
  if due or num('replay') > 0 or redis.call('EXISTS', events) == 1 then
    return announce()
  end
  rest()
  return false
end
