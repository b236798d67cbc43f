-- Functions that give a wave of batches to the caller under a claim.
--
-- Arguments, besides those of _wave_building.lua:
-- - claim_ms: how long a claim lasts.
-- - delay_ms: how long new events wait for more to join their batch.
-- - address: a checksum of the endpoint's URL.
--@include _wave_building

-- If the first dead letter is marked for replay, make it the wave. Return the wave's batches and
-- the time when its oldest event arrived, or else false.
local function take_dead_letter()
  local letter = state_number('replay') > 0 and redis.call('LINDEX', dead_key, 0)
  if not letter then return false end
  local line_end = string.find(letter, '\n', 1, true)
  local metadata, joined = cjson.decode(string.sub(letter, 1, line_end - 1)),
    string.sub(letter, line_end + 1)
  -- A letter whose form is unknown is one event that was never sent, so it takes the current form.
  redis.call('HSET', batch_key, 'id', metadata.id, 'time', metadata.time,
    'form', metadata.form == 'unknown' and args.form or metadata.form, 'count', metadata.count,
    'bytes', metadata.bytes, 'unsure', 1, 'role', 'replay', 'events', joined)
  if metadata.body then redis.call('HSET', batch_key, 'body', metadata.body) end
  redis.call('LPOP', dead_key)
  count_move()
  redis.call('SREM', resends_key, metadata.id)
  set_state('replay', state_number('replay') - 1,
    'replay_events', state_number('replay_events') - metadata.count,
    'dead_bytes', state_number('dead_bytes') - metadata.bytes,
    'dead_events', state_number('dead_events') - metadata.count)
  return {read_batch('1')}, metadata.oldest
end

-- Return the milliseconds since the time in a field of the state, or nil if that is not set.
local function ms_since(name)
  return state[name] and now - state_number(name)
end

-- Return the fields of a reply that carries a wave.
local function describe_wave(batches)
  local described = {}
  for i, batch in ipairs(batches) do described[i] = describe_batch(batch) end
  return {batches = described, failures = state.failures, width = state.width,
    failing_ms = ms_since('failing_since'), refused_ms = ms_since('refused_since'),
    pace = redis.call('GET', pace_key), known_refusals = redis.call('SMEMBERS', refusals_key),
    erasing = redis.call('EXISTS', erasures_key) == 1}
end

-- Give the claim on the wave to the caller, or restart its timeout. The recovery sweep will check
-- the endpoint when the claim expires. Any arguments are further fields and values to set on the
-- wave.
local function grant_claim(...)
  local expires = string.format('%.0f', now + args.claim_ms)
  redis.call('HSET', batch_key, 'token', args.token, 'due', expires, ...)
  sweep_at(expires)
end

-- Build and claim the next wave, and return the fields for the reply. If nothing waits in Redis,
-- the only field is a ticket for another flush, in case the event log has more.
local function claim_next(waiting)
  local batches, oldest = take_dead_letter()
  if not batches then
    oldest = state.oldest or now
    batches = build_wave(waiting)
  end
  if not batches then return {ticket = schedule(args.delay_ms)} end
  grant_claim('oldest', oldest, 'after', args.id or '', 'address', args.address)
  return describe_wave(batches)
end
