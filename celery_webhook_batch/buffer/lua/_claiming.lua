-- Cuts the next batch, for claim and acknowledge.
-- ARGV 3 to 7: token, claim time (ms), most events, most bytes of joined events, form.
-- The form is 'envelope', 'bare', or 'unknown' if the worker has no endpoint and sends nothing.
--@include _batch

local token, claim_ms = ARGV[3], tonumber(ARGV[4])
local max_events, max_size, form = tonumber(ARGV[5]), tonumber(ARGV[6]), ARGV[7]

local function limits()
  local size = num('capped') > 0 and math.min(max_size, num('cap')) or max_size
  return num('singles') > 0 and 1 or max_events, size
end

-- Only while there is no batch.
local function waiting_bytes()
  return num('bytes') - num('dead_bytes')
end

local function longest_prefix(waiting)
  local most, room = limits()
  most = math.min(most, waiting)
  -- Read about as much as will fit: events may be megabytes each.
  local step = math.min(256, math.floor(room * waiting / math.max(waiting_bytes(), 1)) + 1)
  local taken, size = {}, -1
  while #taken < most do
    for _, event in ipairs(redis.call('LRANGE', events, #taken, math.min(#taken + step, most) - 1)) do
      if #taken > 0 and size + 1 + #event > room then return taken end
      taken[#taken + 1] = event
      size = size + 1 + #event
    end
  end
  return taken
end

local function cut()
  local waiting = redis.call('LLEN', events)
  if waiting == 0 then return false end
  local taken = longest_prefix(waiting)
  local joined = table.concat(taken, '\n')
  -- The clock is in the id, so a delayed copy of this call cannot make the same one.
  local id = 'msg_' .. string.sub(redis.sha1hex(token .. new_ticket() .. app), 1, 32)
  redis.call('HSET', batch, 'id', id, 'time', now, 'form', form, 'count', #taken,
    'bytes', #joined - #taken + 1, 'oldest', S.oldest or now, 'events', joined)
  if #taken == waiting then
    redis.call('DEL', events, arrivals)
  else
    redis.call('LTRIM', events, #taken, -1)
  end

  local position, oldest = num('taken') + #taken, S.oldest or now
  while #taken < waiting do
    local from, time = string.match(redis.call('LINDEX', arrivals, 0) or '', '^(%S+) (%d+)')
    if not from or tonumber(from) > position then break end
    redis.call('LPOP', arrivals)
    oldest = time
  end
  put('taken', position, 'oldest', oldest)
  for _, counter in ipairs({'singles', 'capped'}) do
    if num(counter) > 0 then put(counter, num(counter) - 1) end
  end
  return joined
end

local function revive()
  local letter = num('replay') > 0 and redis.call('LINDEX', dead, 0)
  if not letter then return false end
  local stop = string.find(letter, '\n', 1, true)
  local head, joined = cjson.decode(string.sub(letter, 1, stop - 1)), string.sub(letter, stop + 1)
  -- A letter that never had an endpoint is one event that was never sent, so any form will do.
  redis.call('HSET', batch, 'id', head.id, 'time', head.time,
    'form', head.form == 'unknown' and form or head.form, 'count', head.count,
    'bytes', head.bytes, 'oldest', head.oldest, 'unsure', 1, 'events', joined)
  redis.call('LPOP', dead)
  put('replay', num('replay') - 1, 'replay_events', num('replay_events') - head.count,
    'dead_bytes', num('dead_bytes') - head.bytes, 'dead_events', num('dead_events') - head.count)
  return joined
end

local function describe(joined)
  local f = redis.call('HMGET', batch, 'id', 'time', 'form', 'count')
  return {f[1], f[2], f[3], f[4], joined or redis.call('HGET', batch, 'events'),
    num('failures') + 1, was_slow() and 1 or 0}
end

-- Give the batch to the caller. If the caller dies, recovery looks when the claim ends.
local function grant(joined)
  redis.call('HSET', batch, 'token', token, 'due', now + claim_ms)
  redis.call('ZADD', index, now + claim_ms, app)
  return describe(joined)
end

local function claim_next()
  local joined = revive() or cut()
  if joined then return grant(joined) end
  schedule()
  return false
end
