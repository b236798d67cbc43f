-- Runs one short step of an erasure: removes events from one part of an endpoint's data.
--
-- Arguments:
-- - event_ids: the ids of the published events to erase.
-- - digests: the SHA-1 digests of other events' JSON, or of rendered bodies.
-- - part: 'prepared', 'waiting', 'dead' or 'wave'. The last step has 'end', which blanks logged
--   responses and removes the erasure's mark.
-- - position: for 'waiting' and 'dead', where to go on from.
-- - name: for 'prepared', the name of the record.
-- - stale: 'outdated' or 'expired', if the events are dropped for that reason and not erased.
-- - webhook_ids, mark: for 'end', the batches whose responses to blank, and the mark to remove.
--
-- Replies:
-- - 'done' when the part is finished. After 'end' it may have a ticket.
-- - 'more' with the position for the next step.
-- - 'in_flight' if one of the events is in a wave that is being sent.
--
-- Any reply may have webhook_ids, the ids of the batches that held one of the events.
--@include _wave
--@include _wave_changes
--@include _prepared

-- Redis cannot delete a list item by its index, so an item is set to this value and removed by
-- value.
local PLACEHOLDER = '\0erased'

local function set_of(list)
  local set = {}
  for _, item in ipairs(list) do set[item] = true end
  return set
end

local event_ids, digests = set_of(args.event_ids), set_of(args.digests)
local function is_erased(entry)
  local start = string.byte(entry) == 1 and string.find(entry, '\2', 1, true) + 1 or 1
  return event_ids[string.match(entry, '^{"id":"(evt_%x+)"', start) or '']
    or (#args.digests > 0 and digests[redis.sha1hex(string.sub(entry, start))])
end

-- Return whether a rendered body is to be erased. The erased text may have been added by the
-- format, in which case the events stay and are rendered again.
local function is_body_erased(body)
  return body and #args.digests > 0 and digests[redis.sha1hex(body)]
end

-- Return the entries that are to be kept, and the number of the others.
local function without_erased(joined)
  local entries, kept = split_lines(joined), {}
  for _, entry in ipairs(entries) do
    if not is_erased(entry) then kept[#kept + 1] = entry end
  end
  return kept, #entries - #kept
end

-- Put the events of every affected chain back on the waiting list, where the next scan erases them.
-- For stale events, the batches before a chain's first affected batch stay as they are.
local function erase_from_wave()
  local wave, webhook_ids, chains, from_first = read_wave(), {}, {}, {}
  local batches = wave and read_batches(wave) or {}
  for _, batch in ipairs(batches) do
    -- A request that may have been accepted keeps its id and bytes despite an outdated event. That
    -- can be any request of a wave whose worker was lost.
    local must_stay = args.stale == 'outdated' and (batch.unsure or wave.token)
    if not must_stay
      and (select(2, without_erased(events_of(batch))) > 0 or is_body_erased(body_of(batch))) then
      chains[batch.chain], webhook_ids[#webhook_ids + 1] = true, batch.id
    end
    from_first[batch.n] = chains[batch.chain] and not must_stay
  end
  if #webhook_ids == 0 then return reply('done') end
  if is_in_flight(wave) then return reply('in_flight', {webhook_ids = webhook_ids}) end
  if not args.stale then
    put_back(wave, function(batch) return chains[batch.chain] end)
    if wave.open == '' then forget_failures() end
  elseif wave.due <= now then -- Without its wave, the endpoint would be tried before its retry.
    put_back(wave, function(batch) return from_first[batch.n] end)
    -- The refused event is gone, so the wait before a test of the next event starts afresh.
    if batches[1].count == 1 and not read_batch(batches[1].n) then clear_state('refused_since') end
  end
  return reply('done', {webhook_ids = webhook_ids})
end

local function erase_from_waiting()
  local from = math.max((args.position or state_number('taken')) - state_number('taken'), 0)
  local read, bytes, removed = 0, 0, 0
  repeat
    local page = redis.call('LRANGE', events_key, from + read, from + read + 15)
    for _, entry in ipairs(page) do
      if is_erased(entry) then
        redis.call('LSET', events_key, from + read, PLACEHOLDER)
        redis.call('SREM', rows_key, delivery_ref_of(entry) or '')
        set_state('bytes', state_number('bytes') - #entry)
        removed = removed + 1
      end
      read, bytes = read + 1, bytes + #entry
    end
  until #page == 0 or read >= 1000 or bytes >= 1048576
  if removed > 0 then
    redis.call('LREM', events_key, removed, PLACEHOLDER)
    count_move()
  end
  if read > 0 then
    return reply('more', {position = state_number('taken') + from + read - removed})
  end
  return reply('done')
end

local function erase_from_dead()
  local position = args.position or 0
  local text = redis.call('LINDEX', dead_key, position)
  if not text then return reply('done') end
  local line_end = string.find(text, '\n', 1, true)
  local kept, removed = without_erased(string.sub(text, line_end + 1))
  local letter, joined = cjson.decode(string.sub(text, 1, line_end - 1)), table.concat(kept, '\n')
  if removed == 0 and not is_body_erased(letter.body) then
    return reply('more', {position = position + 1})
  end
  local freed = letter.bytes - (#joined - math.max(#kept - 1, 0))
  set_state('bytes', state_number('bytes') - freed,
    'dead_bytes', state_number('dead_bytes') - freed,
    'dead_events', state_number('dead_events') - removed)
  if position < state_number('replay') then
    set_state('replay_events', state_number('replay_events') - removed,
      'replay', state_number('replay') - (#kept == 0 and 1 or 0))
  end
  redis.call('SREM', resends_key, letter.id)
  local old_id = letter.id
  letter.body = nil
  letter.id, letter.count, letter.bytes = new_webhook_id(letter.id), #kept, letter.bytes - freed
  redis.call('LSET', dead_key, position,
    #kept > 0 and cjson.encode(letter) .. '\n' .. joined or PLACEHOLDER)
  redis.call('LREM', dead_key, 1, PLACEHOLDER)
  count_move()
  return reply('more', {position = position, webhook_ids = {old_id}})
end

-- Erase from a record of prepared events. The process that prepared the record may still confirm
-- it, and append.lua then stores only the events that are left here.
local function erase_from_prepared()
  local name = args.name
  local key, joined = read_prepared(name)
  if not joined then return reply('done') end
  local kept, removed = without_erased(joined)
  if #kept == 0 then
    remove_prepared(name)
    redis.call('SADD', purged_key, name)
    redis.call('EXPIRE', purged_key, 7 * 86400)
  elseif removed > 0 then
    redis.call('HSET', prepared_key, name, key .. '\n' .. table.concat(kept, '\n'),
      '#' .. name, #kept)
    if is_in_doubt(name) then redis.call('HINCRBY', prepared_key, '#', -removed) end
  end
  return reply('done')
end

local function finish()
  local webhook_ids = set_of(args.webhook_ids)
  for i, line in ipairs(redis.call('LRANGE', log_key, 0, -1)) do
    local start, entry = string.match(line, '^(%d+ %d+ )(.*)')
    if webhook_ids[string.match(entry, '^%["([^"]+)"')] then
      local fields = cjson.decode(entry)
      if fields[5] ~= '' then fields[5] = '(erased)' end
      redis.call('LSET', log_key, i - 1, start .. cjson.encode(fields))
    end
  end
  if args.mark then redis.call('SREM', erasures_key, args.mark) end
  -- Write something, because WAIT covers only a connection that has written.
  redis.call('SET', feeder_key, '', 'PX', 1)
  return reply('done', {ticket = schedule()})
end

-- Cancel any fill of the window: a worker that has read these events from the log must not add
-- them. A worker that adds a stale event does no harm, since the event is then found again.
if args.stale then run_even_if_full() else redis.call('DEL', feeder_key) end
local parts = {prepared = erase_from_prepared, waiting = erase_from_waiting,
  dead = erase_from_dead, wave = erase_from_wave}
return (parts[args.part] or finish)()
