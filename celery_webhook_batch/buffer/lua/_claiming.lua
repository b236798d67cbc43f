-- Grants a wave to the caller, for claim and acknowledge.
-- Arguments: those of _wave_building; claim_ms; delay_ms; and address, a checksum of the endpoint's URL.
--@include _wave_building

-- Make a wave of the first dead letter, if it is marked for replay. Returns its batches and
-- when its oldest event arrived, or false.
local function take_dead_letter()
  local letter = number('replay') > 0 and redis.call('LINDEX', dead_key, 0)
  if not letter then return false end
  local stop = string.find(letter, '\n', 1, true)
  local heading, joined = cjson.decode(string.sub(letter, 1, stop - 1)), string.sub(letter, stop + 1)
  -- A letter with no form is one event that was never sent, so any form will do.
  redis.call('HSET', batch_key, 'id', heading.id, 'time', heading.time,
    'form', heading.form == 'unknown' and args.form or heading.form, 'count', heading.count,
    'bytes', heading.bytes, 'unsure', 1, 'role', 'replay', 'events', joined)
  if heading.body then redis.call('HSET', batch_key, 'body', heading.body) end
  redis.call('LPOP', dead_key)
  count_move()
  redis.call('SREM', resends_key, heading.id)
  set_state('replay', number('replay') - 1,
    'replay_events', number('replay_events') - heading.count,
    'dead_bytes', number('dead_bytes') - heading.bytes,
    'dead_events', number('dead_events') - heading.count)
  return {read_batch('1')}, heading.oldest
end

local function since(name)
  return state[name] and now - number(name)
end

-- The fields of a reply that carries a wave.
local function describe_wave(batches)
  local described = {}
  for i, batch in ipairs(batches) do described[i] = describe_batch(batch) end
  return {batches = described, failures = state.failures, width = state.width,
    failing_ms = since('failing_since'), refused_ms = since('refused_since'),
    pace = redis.call('GET', pace_key), known_refusals = redis.call('SMEMBERS', refusals_key),
    erasing = redis.call('EXISTS', erasures_key) == 1}
end

-- Give the wave to the caller, or start its claim's time again. Recovery looks when that ends.
-- It takes further fields and values for the wave.
local function grant(...)
  local ends = string.format('%.0f', now + args.claim_ms)
  redis.call('HSET', batch_key, 'token', args.token, 'due', ends, ...)
  recover_at(ends)
end

-- Returns the fields of the next wave, or else a ticket if the event log may have more.
local function claim_next(waiting)
  local batches, oldest = take_dead_letter()
  if not batches then
    oldest = state.oldest or now
    batches = cut_wave(waiting)
  end
  if not batches then return {ticket = schedule(args.delay_ms)} end
  grant('oldest', oldest, 'after', args.id or '', 'address', args.address)
  return describe_wave(batches)
end
