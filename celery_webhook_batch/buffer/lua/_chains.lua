-- Divides a new wave's entries into chains, which can be sent in parallel, and into batches.

-- Return each entry's chain number. Entries with the same ordering key get the same chain, and the
-- chains get about equally many entries. Entries with no key stay together in runs of `run_length`,
-- which keeps their batches full.
local function assign_chains(entries, chain_count, run_length)
  local keys, totals, keyless = {}, {}, 0
  for i, entry in ipairs(entries) do
    keys[i] = ordering_key(entry)
    if not keys[i] then keys[i], keyless = math.floor(keyless / run_length), keyless + 1 end
    totals[keys[i]] = (totals[keys[i]] or 0) + 1
  end
  local chains, chain_of, loads, assigned, chain = {}, {}, {}, 0, 0
  for i, key in ipairs(keys) do
    if not chain_of[key] then
      repeat chain = chain % chain_count + 1 until (loads[chain] or 0) * chain_count <= assigned
      chain_of[key], loads[chain] = chain, (loads[chain] or 0) + totals[key]
      assigned = assigned + totals[key]
    end
    chains[i] = chain_of[key]
  end
  return chains
end

-- Divide the entries into batches, and return these in the order of their first entries. Each is a
-- list of entries that also has `chain` and `size`. About `usual_count` entries fit in a batch.
local function plan_batches(entries, chain_count, usual_count, max_events, max_size)
  local plans, filling = {}, {}
  for i, chain in ipairs(assign_chains(entries, chain_count, usual_count)) do
    local plan, size = filling[chain], json_size(entries[i])
    if not plan or #plan >= max_events or plan.size + 1 + size > max_size then
      plan = {chain = chain, size = -1}
      plans[#plans + 1], filling[chain] = plan, plan
    end
    plan[#plan + 1], plan.size = entries[i], plan.size + 1 + size
  end
  return plans
end
