-- Divides a wave's entries among its chains, for _wave_building.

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
