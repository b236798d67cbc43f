-- Removes published events from one small part of what is stored for an app.
-- Arguments: event_ids; part; and position, where in that part to start.
-- The part is 'wave', which also blanks the answers to webhook_ids in the log; 'waiting'; or 'dead'.
-- Replies 'done', perhaps with a ticket; 'more' with the next position; or 'in_flight'.
--@include _wave
--@include _mending

local TOMBSTONE = '\0erased'

local function set_of(list)
  local set = {}
  for _, item in ipairs(list) do set[item] = true end
  return set
end

local event_ids = set_of(args.event_ids)
local function is_erased(entry)
  return event_ids[string.match(entry, '^[^{]*{"id":"(evt_%x+)"') or '']
end

local function without_erased(joined)
  local entries, kept = split_lines(joined), {}
  for _, entry in ipairs(entries) do
    if not is_erased(entry) then kept[#kept + 1] = entry end
  end
  return kept, #entries - #kept
end

-- The events of a batch that holds one go back to the list, and are removed from there.
local function from_wave()
  local wave, webhook_ids, chains = read_wave(), set_of(args.webhook_ids), {}
  for _, batch in ipairs(wave and read_batches(wave) or {}) do
    if select(2, without_erased(events_of(batch))) > 0 then
      if is_in_flight(wave) then return reply('in_flight') end
      chains[batch.chain], webhook_ids[batch.id] = true, true
    end
  end
  for i, line in ipairs(redis.call('LRANGE', log_key, 0, -1)) do
    local start, entry = string.match(line, '^(%d+ %d+ )(.*)')
    if webhook_ids[string.match(entry, '^%["([^"]+)"')] then
      local fields = cjson.decode(entry)
      fields[5] = ''
      redis.call('LSET', log_key, i - 1, start .. cjson.encode(fields))
    end
  end
  if not next(chains) then return reply('done') end
  put_back(wave, function(batch) return chains[batch.chain] end)
  if wave.open == '' then forget_failures() end
  return reply('done')
end

local function from_waiting()
  local from = math.max((args.position or number('taken')) - number('taken'), 0)
  local read, bytes, removed = 0, 0, 0
  repeat
    local some = redis.call('LRANGE', events_key, from + read, from + read + 15)
    for _, entry in ipairs(some) do
      if is_erased(entry) then
        redis.call('LSET', events_key, from + read, TOMBSTONE)
        redis.call('SREM', rows_key, row_of(entry) or '')
        set_state('bytes', number('bytes') - #entry)
        removed = removed + 1
      end
      read, bytes = read + 1, bytes + #entry
    end
  until #some == 0 or read >= 1000 or bytes >= 1048576
  if removed > 0 then redis.call('LREM', events_key, removed, TOMBSTONE) end
  if read > 0 then return reply('more', {position = number('taken') + from + read - removed}) end
  return reply('done')
end

local function from_dead()
  local position = args.position or 0
  local text = redis.call('LINDEX', dead_key, position)
  if not text then return reply('done', {ticket = schedule()}) end
  local stop = string.find(text, '\n', 1, true)
  local kept, removed = without_erased(string.sub(text, stop + 1))
  if removed == 0 then return reply('more', {position = position + 1}) end
  local letter, joined = cjson.decode(string.sub(text, 1, stop - 1)), table.concat(kept, '\n')
  local freed = letter.bytes - (#joined - math.max(#kept - 1, 0))
  set_state('bytes', number('bytes') - freed, 'dead_bytes', number('dead_bytes') - freed,
    'dead_events', number('dead_events') - removed)
  if position < number('replay') then
    set_state('replay_events', number('replay_events') - removed,
      'replay', number('replay') - (#kept == 0 and 1 or 0))
  end
  redis.call('SREM', resends_key, letter.id)
  letter.id, letter.count, letter.bytes = new_id(letter.id), #kept, letter.bytes - freed
  redis.call('LSET', dead_key, position,
    #kept > 0 and cjson.encode(letter) .. '\n' .. joined or TOMBSTONE)
  redis.call('LREM', dead_key, 1, TOMBSTONE)
  return reply('more', {position = position})
end

redis.call('DEL', feeder_key) -- A worker that has read these events from the log must not add them.
return ({wave = from_wave, waiting = from_waiting, dead = from_dead})[args.part]()
