-- Starts an exchange with the event log. Of several at once, only the last to start can finish:
-- the others may have read rows that have been delivered since.
-- Arguments: token, unless the caller only looks; refill, if it would add rows.
-- Replies 'nothing' or 'begun', with the fields of a Condition. 'begun' has settled too, and rows
-- and bytes if the log may have more.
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
  if state.format then require_format(3) end
end

local fields = {
  error = state.failures and (state.error or ''),
  paused = state.paused,
  mirrored = state.mirrored,
  empty = number('replay') == 0 and redis.call('EXISTS', events_key, batch_key) == 0 and 1,
}
if not args.token then return reply('nothing', fields) end

if string.match(redis.call('SRANDMEMBER', rows_key) or '', '^%d') then rename_rows() end
local wants_rows = args.refill and state.feed
fields.settled = redis.call('LRANGE', settled_key, 0, -1)
if #fields.settled == 0 and not wants_rows then return reply('nothing', fields) end

run_even_if_full()
redis.call('SET', feeder_key, args.token, 'EX', 600)
if wants_rows then
  set_state('feed', 'reading') -- Unless a poke changes this, the caller's reading is complete.
  fields.rows, fields.pace = redis.call('SMEMBERS', rows_key), redis.call('GET', pace_key)
  fields.bytes = number('bytes') - number('dead_bytes')
end
return reply('begun', fields)
