-- What the scripts about an app's window of the event log share.
--@include _wave

-- Format 2 named rows by their numbers, which a restored database gives out again. So the rows in
-- the window are named anew, and a fate that was never recorded is dropped: that event goes again.
local function rename_rows()
  local names, lines = {}, redis.call('LRANGE', settled_key, 0, -1)
  local function note(entries)
    for _, entry in ipairs(entries) do names[#names + 1] = row_of(entry) end
  end
  local wave = read_wave()
  for _, batch in ipairs(wave and read_batches(wave) or {}) do note(split_lines(events_of(batch))) end
  for from = 0, redis.call('LLEN', events_key) - 1, 1000 do
    note(redis.call('LRANGE', events_key, from, from + 999))
  end
  redis.call('DEL', rows_key, settled_key, feeder_key)
  for _, line in ipairs(lines) do
    if string.find(line, ' evt_', 1, true) then redis.call('RPUSH', settled_key, line) end
    for name in string.gmatch(line, 'evt_[^ ]+') do names[#names + 1] = name end
  end
  for _, name in ipairs(names) do redis.call('SADD', rows_key, name) end
end

if string.match(redis.call('SRANDMEMBER', rows_key) or '', '^%d') then rename_rows() end
