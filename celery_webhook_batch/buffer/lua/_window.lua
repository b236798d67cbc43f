-- The start of the scripts that read an endpoint's window: the event log's deliveries that have
-- been copied into Redis. It upgrades a window that is still in stored format 2.
--@include _wave

-- Stored format 2 identified deliveries by their row numbers, which a restored database gives out
-- again. This rebuilds the set of deliveries from the events' ids. A result that has only a row
-- number and was never written back is dropped, so its event is sent again.
local function upgrade_window()
  local refs, lines = {}, redis.call('LRANGE', settled_key, 0, -1)
  local function add_refs(entries)
    for _, entry in ipairs(entries) do refs[#refs + 1] = delivery_ref_of(entry) end
  end
  local wave = read_wave()
  for _, batch in ipairs(wave and read_batches(wave) or {}) do
    add_refs(split_lines(events_of(batch)))
  end
  for from = 0, redis.call('LLEN', events_key) - 1, 1000 do
    add_refs(redis.call('LRANGE', events_key, from, from + 999))
  end
  redis.call('DEL', rows_key, settled_key, feeder_key)
  for _, line in ipairs(lines) do
    if string.find(line, ' evt_', 1, true) then redis.call('RPUSH', settled_key, line) end
    for ref in string.gmatch(line, 'evt_[^ ]+') do refs[#refs + 1] = ref end
  end
  for _, ref in ipairs(refs) do redis.call('SADD', rows_key, ref) end
end

if string.match(redis.call('SRANDMEMBER', rows_key) or '', '^%d') then upgrade_window() end
