-- Functions that change a wave whose batches were not all delivered: they end its claim, return
-- events to the list, shrink the window, and make dead letters. Include _wave.lua first.

-- A failing endpoint keeps waiting events in Redis only while all its events take at most this many
-- bytes.
local FAILING_BYTES = 262144

-- Set a field of a batch, or delete it if the value is false.
local function set_batch_field(batch, name, value)
  batch[name] = value
  if value then
    redis.call('HSET', batch_key, batch_field(name, batch.n), value)
  else
    redis.call('HDEL', batch_key, batch_field(name, batch.n))
  end
end

-- Record that the URL that the endpoint had at the last claim may have accepted one of the batches.
local function note_maybe_accepted()
  local address = redis.call('HGET', batch_key, 'address')
  if address then redis.call('HSET', batch_key, 'doubted', address) end
end

-- End the claim. The batches that are left may be sent again at the time `due`.
local function end_claim(wave, due)
  if wave.open ~= '' then
    redis.call('HDEL', batch_key, 'token', 'request', 'target', 'corrected')
    redis.call('HSET', batch_key, 'due', due)
  end
end

-- Dissolve the chosen batches and put their events back at the front of the list, from where they
-- will be built into new batches with new ids. A batch stays if a later batch of its chain stays,
-- because the later one would otherwise overtake its events.
local function put_back(wave, is_chosen)
  local batches, staying, newest_first = read_batches(wave), {}, {}
  for i = #batches, 1, -1 do
    local batch = batches[i]
    if is_chosen(batch) and not staying[batch.chain] then
      local entries = split_lines(events_of(batch))
      for j = #entries, 1, -1 do newest_first[#newest_first + 1] = entries[j] end
      remove_batch(wave, batch)
    else
      staying[batch.chain] = true
    end
  end
  if #newest_first == 0 then return end
  if redis.call('EXISTS', events_key) == 1 then
    redis.call('LPUSH', arrivals_key, state_number('taken') .. ' ' .. state_number('oldest'))
  end
  for i = 1, #newest_first, 1000 do
    redis.call('LPUSH', events_key, unpack(newest_first, i, math.min(i + 999, #newest_first)))
  end
  set_state('taken', state_number('taken') - #newest_first, 'oldest', wave.oldest)
  count_move()
end

-- Remove the event log's deliveries from the end of the waiting list, until the undelivered events
-- take at most `most_bytes`. The deliveries still wait in the database, and a later flush copies
-- them again. This stops at an event from buffer_event, of which Redis has the only copy.
local function shrink_window(most_bytes)
  local excess, freed = undelivered_bytes() - most_bytes, 0
  while freed < excess do
    local entry = redis.call('LINDEX', events_key, -1)
    local ref = entry and delivery_ref_of(entry)
    if not ref then break end
    redis.call('LTRIM', events_key, 0, -2)
    redis.call('SREM', rows_key, ref)
    freed = freed + #entry
  end
  if freed == 0 then return end
  -- Cancel any fill of the window, since its deliveries would overtake the removed ones.
  redis.call('DEL', feeder_key)
  set_state('bytes', state_number('bytes') - freed, 'feed', state.feed == 'new' and 'new' or 'more')
  local list_end = state_number('taken') + redis.call('LLEN', events_key)
  while (tonumber(string.match(redis.call('LINDEX', arrivals_key, -1) or '', '^%S+')) or -math.huge)
    >= list_end do
    redis.call('RPOP', arrivals_key)
  end
  count_move()
end

-- Count the event log's deliveries that are in Redis and have no result yet.
local function count_pending_deliveries()
  local count = redis.call('SCARD', rows_key)
  for _, line in ipairs(count > 0 and redis.call('LRANGE', settled_key, 0, -1) or {}) do
    count = count - select(2, string.gsub(line, ' ', ''))
  end
  return count
end

-- Make a batch a dead letter, which keeps the batch's id and everything needed to rebuild its body.
-- Events from the event log are set aside in the database, so they leave Redis. If the batch has
-- other events too, those become a dead letter with a new id.
local function make_dead_letter(wave, batch, reason)
  local letter = {id = batch.id, time = batch.time, form = batch.form, count = batch.count,
    bytes = batch.bytes, oldest = wave.oldest, died = now, error = reason, body = body_of(batch)}
  local joined, _, other_entries = events_of(batch), record_results(batch, 'set_aside')
  if other_entries then
    joined = table.concat(other_entries, '\n')
    letter.id, letter.count, letter.bytes =
      new_webhook_id(batch.id), #other_entries, #joined - math.max(#other_entries - 1, 0)
    letter.body = nil
    set_state('bytes', state_number('bytes') - batch.bytes + letter.bytes)
  end
  if letter.count > 0 then
    redis.call('RPUSH', dead_key, cjson.encode(letter) .. '\n' .. joined)
    set_state('dead_bytes', state_number('dead_bytes') + letter.bytes,
      'dead_events', state_number('dead_events') + letter.count)
    count_move()
  end
  remove_batch(wave, batch)
  forget_failures()
  clear_state('refused_since')
end

-- Return whether an operator's deferred skip or split is meant for this batch.
local function is_requested_for(wave, batch)
  return wave.request and (wave.target or batch.id) == batch.id
end

-- Carry out an operator's request, 'skip' or 'split', on the stuck batch.
local function skip_or_split(request, wave, batch)
  if request == 'skip' then
    return make_dead_letter(wave, batch, state.error or state.setback or '')
  end
  put_back(wave, function(other) return wave.serial or other.chain == batch.chain end)
  set_state('singles', state_number('singles') + batch.count)
  clear_state('narrow')
  forget_failures()
end
