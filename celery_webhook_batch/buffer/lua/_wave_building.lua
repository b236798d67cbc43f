-- Takes waiting events and stores them as batches.
-- Arguments: token; max_events and max_size (of the joined JSON) of a batch; form, which is
-- 'envelope' or 'bare', perhaps with a format's name, or 'unknown' if the worker has no endpoint
-- and will send nothing; and the most chains and batches of a wave, as concurrency and max_batches.
--@include _attempts

-- These bound the time for which cutting a wave holds Redis.
local WAVE_EVENTS, MOST_WAVE_EVENTS, WAVE_BYTES = 4096, 16384, 8388608

-- An entry is an event's JSON, perhaps after a heading between the bytes 1 and 2.
local function json_size(entry)
  return string.byte(entry) == 1 and #entry - string.find(entry, '\2', 1, true) or #entry
end

local function ordering_key(entry)
  return string.match(entry, '^\1k(%x+)')
end

-- The most events and bytes for the next batch, which a split or a refusal may have lowered.
local function next_limits()
  local size = number('capped') > 0 and math.min(args.max_size, number('cap')) or args.max_size
  local narrowed = number('singles') > 0 and (tonumber(state.narrow) or 1)
  return math.min(args.max_events, narrowed or args.max_events), size
end

-- Too high by the wave's bytes, while there is one.
local function waiting_bytes()
  return number('bytes') - number('dead_bytes')
end

-- The first entries, as many as fit but at least one; and the size of their joined JSON.
local function longest_prefix(waiting, most, room)
  most = math.min(most, waiting)
  -- Read about as much as will fit: events may be megabytes each.
  local step = math.min(1024, math.floor(room * waiting / math.max(waiting_bytes(), 1)) + 1)
  local taken, count, size = {}, 0, -1
  while count < most do
    local page = redis.call('LRANGE', events_key, count, math.min(count + step, most) - 1)
    if count == 0 and #page == most then taken = page end
    for i = 1, #page do
      local entry = page[i]
      local larger = size + 1 + json_size(entry)
      if count > 0 and larger > room then
        for j = #taken, count + 1, -1 do taken[j] = nil end
        return taken, size
      end
      count, size = count + 1, larger
      taken[count] = entry
    end
  end
  return taken, size
end

-- Drop the first entries of the list, and look up when the one that is now first arrived.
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
  if number('singles') > 0 then set_state('singles', math.max(number('singles') - count, 0)) end
end

-- Returns the batch as read_batch would, with its events.
local function store_batch(n, entries, size, chain, role)
  local joined = table.concat(entries, '\n')
  local id = new_id(args.token .. ' ' .. n .. ' ' .. app_id)
  local batch = {n = n, id = id, time = now, form = args.form,
    count = #entries, bytes = #joined - #entries + 1, size = size ~= #joined and size,
    chain = chain, role = role, events = joined}
  local flat = {}
  for _, name in ipairs(BATCH_FIELDS) do
    if batch[name] then flat[#flat + 1], flat[#flat + 2] = field(name, n), batch[name] end
  end
  redis.call('HSET', batch_key, unpack(flat))
  if number('capped') > 0 then set_state('capped', number('capped') - 1) end
  return batch
end

-- Make a wave of the first of so many waiting events. Returns its batches, or false if none waits.
local function cut_wave(waiting)
  if waiting == 0 then return false end
  local most, room = next_limits()
  local width = number('singles') > 0 and 1 or math.min(args.concurrency, args.max_batches)
  local entries, size = longest_prefix(waiting, most, room)
  local batches = {}
  if width == 1 or #entries == waiting then
    batches[1] = store_batch('1', entries, size)
  else
--@include _chains
    local row = width * most -- The events of one batch from each chain.
    local wave_events = math.min(math.max(WAVE_EVENTS - WAVE_EVENTS % row, row), MOST_WAVE_EVENTS)
    entries, size = longest_prefix(waiting, math.min(args.max_batches * most, wave_events),
      math.min(args.max_batches * (room + 1), math.max(WAVE_BYTES, room)))
    local usual_count = math.max(math.min(most, math.floor(#entries * room / size)), 1)
    local chain_count, numbers = math.min(width, math.ceil(#entries / usual_count)), {}
    for n, plan in ipairs(plan_batches(entries, chain_count, usual_count, most, room)) do
      numbers[n] = tostring(n)
      batches[n] = store_batch(numbers[n], plan, plan.size, plan.chain, 'unsent')
    end
    redis.call('HSET', batch_key, 'open', table.concat(numbers, ' '))
  end
  remove_waiting(#entries, waiting)
  return batches
end

local function describe_batch(batch)
  return reply('batch', {n = batch.n, id = batch.id, time_ms = batch.time, form = batch.form,
    count = batch.count, chain = batch.chain, unsure = batch.unsure, role = batch.role,
    refusals = batch.refusals, proof_at = batch.proof_at, now = now,
    events = batch.events or events_of(batch), body = body_of(batch)})
end
