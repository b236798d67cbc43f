-- Builds a wave: takes waiting events off the endpoint's list, and stores them as batches.
--
-- Arguments:
-- - token: the caller's claim token.
-- - max_events, max_size: a batch's limits on its events and on the size of their joined JSON.
-- - form: the batches' form, as _wave.lua describes it. It is 'unknown' if the worker found no
--   endpoint for the app id, and so will send nothing.
-- - concurrency, max_batches: a wave's limits on its chains and on its batches.
-- - one_per_key: a batch ends before a second event with the same ordering key, or with none. It
--   needs a concurrency of 1.
--@include _attempts

-- These limit how long building a wave blocks Redis.
local WAVE_EVENTS, MAX_WAVE_EVENTS, WAVE_BYTES = 4096, 16384, 8388608

-- Return the size of an entry's JSON, without the heading that may precede it between bytes 1 and
-- 2.
local function json_size(entry)
  return string.byte(entry) == 1 and #entry - string.find(entry, '\2', 1, true) or #entry
end

-- Return the digest of the ordering key in an entry's heading, or nil.
local function ordering_key(entry)
  return string.match(entry, '^\1k(%x+)')
end

-- Return the next batch's limits on events and bytes, which a split or a refusal may have lowered.
local function next_limits()
  local size = state_number('capped') > 0 and math.min(args.max_size, state_number('cap'))
    or args.max_size
  local narrowed = state_number('singles') > 0 and (tonumber(state.narrow) or 1)
  return math.min(args.max_events, narrowed or args.max_events), size
end

-- Return as many of the first waiting entries as fit the limits, but at least one. Also return the
-- size of their joined JSON. `waiting` is the length of the list.
local function longest_prefix(waiting, max_events, max_size)
  max_events = math.min(max_events, waiting)
  -- Read about as much as will fit: events may be megabytes each.
  local step = math.min(1024,
    math.floor(max_size * waiting / math.max(undelivered_bytes(), 1)) + 1)
  local taken, count, size = {}, 0, -1
  local keys_seen = args.one_per_key and {}
  while count < max_events do
    local page = redis.call('LRANGE', events_key, count, math.min(count + step, max_events) - 1)
    if count == 0 and #page == max_events then taken = page end
    for i = 1, #page do
      local entry = page[i]
      local new_size = size + 1 + json_size(entry)
      local key = keys_seen and (ordering_key(entry) or '')
      if count > 0 and (new_size > max_size or (key and keys_seen[key])) then
        for j = #taken, count + 1, -1 do taken[j] = nil end
        return taken, size
      end
      if key then keys_seen[key] = true end
      count, size = count + 1, new_size
      taken[count] = entry
    end
  end
  return taken, size
end

-- Remove the first `count` of the `waiting` entries, and update the arrival time of the oldest.
local function remove_waiting(count, waiting)
  local position, oldest = state_number('taken') + count, state.oldest or now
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
  if state_number('singles') > 0 then
    set_state('singles', math.max(state_number('singles') - count, 0))
  end
end

-- Store entries as batch n of the wave, under a new webhook id. Return the batch, with its events.
local function store_batch(n, entries, size, chain, role)
  local joined = table.concat(entries, '\n')
  local id = new_webhook_id(args.token .. ' ' .. n .. ' ' .. app_id)
  local batch = {n = n, id = id, time = now, form = args.form,
    count = #entries, bytes = #joined - #entries + 1, size = size ~= #joined and size,
    chain = chain, role = role, events = joined}
  local flat = {}
  for _, name in ipairs(BATCH_FIELDS) do
    if batch[name] then flat[#flat + 1], flat[#flat + 2] = batch_field(name, n), batch[name] end
  end
  redis.call('HSET', batch_key, unpack(flat))
  if state_number('capped') > 0 then set_state('capped', state_number('capped') - 1) end
  return batch
end

-- Build a wave from the front of the list, which has `waiting` events. Return the wave's batches,
-- or false if no event waits.
local function build_wave(waiting)
  if waiting == 0 then return false end
  local max_events, max_size = next_limits()
  local width = state_number('singles') > 0 and 1 or math.min(args.concurrency, args.max_batches)
  local entries, size = longest_prefix(waiting, max_events, max_size)
  local batches = {}
  if width == 1 or #entries == waiting then
    batches[1] = store_batch('1', entries, size)
  else
--@include _chains
    local per_round = width * max_events -- The events in one batch from each chain.
    local wave_events = math.min(math.max(WAVE_EVENTS - WAVE_EVENTS % per_round, per_round),
      MAX_WAVE_EVENTS)
    entries, size = longest_prefix(waiting, math.min(args.max_batches * max_events, wave_events),
      math.min(args.max_batches * (max_size + 1), math.max(WAVE_BYTES, max_size)))
    local usual_count = math.max(math.min(max_events, math.floor(#entries * max_size / size)), 1)
    local chain_count, numbers = math.min(width, math.ceil(#entries / usual_count)), {}
    for n, plan in ipairs(plan_batches(entries, chain_count, usual_count, max_events, max_size)) do
      numbers[n] = tostring(n)
      batches[n] = store_batch(numbers[n], plan, plan.size, plan.chain, 'unsent')
    end
    redis.call('HSET', batch_key, 'open', table.concat(numbers, ' '))
  end
  remove_waiting(#entries, waiting)
  return batches
end

-- Return a batch in the form in which a reply carries it.
local function describe_batch(batch)
  return reply('batch', {n = batch.n, id = batch.id, time_ms = batch.time, form = batch.form,
    count = batch.count, chain = batch.chain, unsure = batch.unsure, role = batch.role,
    refusals = batch.refusals, proof_at = batch.proof_at, now = now,
    queued_ms = batch.role == 'replay' and redis.call('HGET', batch_key, 'oldest'),
    events = batch.events or events_of(batch), body = body_of(batch)})
end
