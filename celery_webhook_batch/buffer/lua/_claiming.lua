-- Cuts the next batch and grants it to the caller, for claim and acknowledge.
-- Arguments: token, claim_ms, max_events, max_size (of the joined events), and form, which is
-- 'envelope', 'bare', or 'unknown' if the worker has no endpoint and will send nothing.
--@include _batch

local max_events, max_size = args.max_events, args.max_size

-- The most events and bytes for the next batch, which a split or a 413 may have lowered.
local function next_limits()
  local size = number('capped') > 0 and math.min(max_size, number('cap')) or max_size
  return number('singles') > 0 and 1 or max_events, size
end

-- Right only while there is no batch.
local function waiting_bytes()
  return number('bytes') - number('dead_bytes')
end

local function longest_prefix(waiting)
  local most, room = next_limits()
  most = math.min(most, waiting)
  -- Read about as much as will fit: events may be megabytes each.
  local step = math.min(256, math.floor(room * waiting / math.max(waiting_bytes(), 1)) + 1)
  local taken, size = {}, -1
  while #taken < most do
    local last = math.min(#taken + step, most) - 1
    for _, event in ipairs(redis.call('LRANGE', events_key, #taken, last)) do
      if #taken > 0 and size + 1 + #event > room then return taken end
      taken[#taken + 1] = event
      size = size + 1 + #event
    end
  end
  return taken
end

-- Drop the first events of the list, and look up when the one that is now first arrived.
local function remove_waiting(count, waiting)
  local position, oldest = number('taken') + count, state.oldest or now
  if count == waiting then
    redis.call('DEL', events_key, arrivals_key)
  else
    redis.call('LTRIM', events_key, count, -1)
  end
  while count < waiting do
    local from, time = string.match(redis.call('LINDEX', arrivals_key, 0) or '', '^(%S+) (%d+)')
    if not from or tonumber(from) > position then break end
    redis.call('LPOP', arrivals_key)
    oldest = time
  end
  set_state('taken', position, 'oldest', oldest)
end

-- Make a batch of the first waiting events. Returns them joined, or false if none waits.
local function cut_batch()
  local waiting = redis.call('LLEN', events_key)
  if waiting == 0 then return false end
  local taken = longest_prefix(waiting)
  local joined = table.concat(taken, '\n')
  -- The clock is in the id, so a delayed copy of this call cannot make the same one.
  local id = 'msg_' .. string.sub(redis.sha1hex(args.token .. clock[1] .. clock[2] .. app_id), 1, 32)
  redis.call('HSET', batch_key, 'id', id, 'time', now, 'form', args.form, 'count', #taken,
    'bytes', #joined - #taken + 1, 'oldest', state.oldest or now, 'events', joined)
  remove_waiting(#taken, waiting)
  for _, counter in ipairs({'singles', 'capped'}) do
    if number(counter) > 0 then set_state(counter, number(counter) - 1) end
  end
  return joined
end

-- Make a batch of the first dead letter, if it is marked for replay. Returns as cut_batch does.
local function take_dead_letter()
  local letter = number('replay') > 0 and redis.call('LINDEX', dead_key, 0)
  if not letter then return false end
  local stop = string.find(letter, '\n', 1, true)
  local heading, joined = cjson.decode(string.sub(letter, 1, stop - 1)), string.sub(letter, stop + 1)
  -- A letter that never had an endpoint is one event that was never sent, so any form will do.
  redis.call('HSET', batch_key, 'id', heading.id, 'time', heading.time,
    'form', heading.form == 'unknown' and args.form or heading.form, 'count', heading.count,
    'bytes', heading.bytes, 'oldest', heading.oldest, 'unsure', 1, 'events', joined)
  redis.call('LPOP', dead_key)
  set_state('replay', number('replay') - 1,
    'replay_events', number('replay_events') - heading.count,
    'dead_bytes', number('dead_bytes') - heading.bytes,
    'dead_events', number('dead_events') - heading.count)
  return joined
end

-- The fields of a reply that carries the batch. `joined` saves reading its events again.
local function describe_batch(joined)
  local id, time, form, count, unsure = unpack(redis.call('HMGET', batch_key,
    'id', 'time', 'form', 'count', 'unsure'))
  return {id = id, time_ms = time, form = form, count = count, unsure = unsure,
    events = joined or redis.call('HGET', batch_key, 'events'),
    failures = number('failures'), pace = redis.call('GET', pace_key)}
end

-- Give the batch to the caller. If the caller dies, recovery looks when the claim ends.
local function grant(joined)
  local ends = now + args.claim_ms
  redis.call('HSET', batch_key, 'token', args.token, 'due', ends)
  recover_at(ends)
  return describe_batch(joined)
end

-- Returns the fields of the next batch, or none if the app is now idle.
local function claim_next()
  local joined = take_dead_letter() or cut_batch()
  if joined then return grant(joined) end
  schedule()
  return {}
end
