-- Takes waiting events and stores them as batches.
-- Arguments: token; max_events and max_size (of the joined JSON) of a batch; form, which is
-- 'envelope', 'bare', or 'unknown' if the worker has no endpoint and will send nothing; and the
-- most chains and batches of a wave, as concurrency and max_batches.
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
  local taken, size, plain = {}, -1, number('format') < 2
  while #taken < most do
    local last = math.min(#taken + step, most) - 1
    for _, entry in ipairs(redis.call('LRANGE', events_key, #taken, last)) do
      local larger = size + 1 + (plain and #entry or json_size(entry))
      if #taken > 0 and larger > room then return taken, size end
      taken[#taken + 1], size = entry, larger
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

-- For each entry, the chain that it goes to: the same for equal keys, and about as many to each.
-- Entries with no key stay together `most` at a time, which keeps their batches full.
local function assign_chains(entries, count, most)
  local keys, totals, keyless = {}, {}, 0
  for i, entry in ipairs(entries) do
    keys[i] = ordering_key(entry)
    if not keys[i] then keys[i], keyless = math.floor(keyless / most), keyless + 1 end
    totals[keys[i]] = (totals[keys[i]] or 0) + 1
  end
  local chains, chain_of, loads, assigned, chain = {}, {}, {}, 0, 0
  for i, key in ipairs(keys) do
    if not chain_of[key] then
      repeat chain = chain % count + 1 until (loads[chain] or 0) * count <= assigned
      chain_of[key], loads[chain] = chain, (loads[chain] or 0) + totals[key]
      assigned = assigned + totals[key]
    end
    chains[i] = chain_of[key]
  end
  return chains
end

-- Divide entries into batches, in the order of their first entries. About `usual_count` fit in one.
local function plan_batches(entries, chain_count, usual_count, most, room)
  local plans, filling = {}, {}
  for i, chain in ipairs(assign_chains(entries, chain_count, usual_count)) do
    local plan, size = filling[chain], json_size(entries[i])
    if not plan or #plan >= most or plan.size + 1 + size > room then
      plan = {chain = chain, size = -1}
      plans[#plans + 1], filling[chain] = plan, plan
    end
    plan[#plan + 1], plan.size = entries[i], plan.size + 1 + size
  end
  return plans
end

-- Make a wave of the first waiting events. Returns its batches, or false if no event waits.
local function cut_wave()
  local waiting = redis.call('LLEN', events_key)
  if waiting == 0 then return false end
  local most, room = next_limits()
  local width = number('singles') > 0 and 1 or math.min(args.concurrency, args.max_batches)
  local entries, size = longest_prefix(waiting, most, room)
  local batches = {}
  if width == 1 or #entries == waiting then
    batches[1] = store_batch('1', entries, size)
  else
    local row = width * most -- The events of one batch from each chain.
    local wave_events = math.min(math.max(WAVE_EVENTS - WAVE_EVENTS % row, row), MOST_WAVE_EVENTS)
    entries, size = longest_prefix(waiting, math.min(args.max_batches * most, wave_events),
      math.min(args.max_batches * (room + 1), math.max(WAVE_BYTES, room)))
    local usual_count = math.max(math.min(most, math.floor(#entries * room / size)), 1)
    local chain_count, numbers = math.min(width, math.ceil(#entries / usual_count)), {}
    require_format(2)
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
    refusals = batch.refusals, proof_at = batch.proof_at, events = batch.events or events_of(batch)})
end
