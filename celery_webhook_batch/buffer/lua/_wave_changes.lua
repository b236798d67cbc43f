-- What is done with a wave that was not simply delivered. It needs _wave.

-- Set a field of a batch, or delete it if the value is false.
local function mark(batch, name, value)
  batch[name] = value
  if value then
    redis.call('HSET', batch_key, field(name, batch.n), value)
  else
    redis.call('HDEL', batch_key, field(name, batch.n))
  end
end

-- Note that the URL of the wave's last claim may have accepted a batch.
local function note_doubt()
  local address = redis.call('HGET', batch_key, 'address')
  if address then redis.call('HSET', batch_key, 'doubted', address) end
end

-- End the claim. What is left of the wave may go again at `due`.
local function unclaim(wave, due)
  if wave.open ~= '' then
    redis.call('HDEL', batch_key, 'token', 'request', 'target', 'corrected')
    redis.call('HSET', batch_key, 'due', due)
  end
end

-- Return the chosen batches' events to the head of the list, to be cut again under new ids.
-- A batch stays if a later one of its chain does, which would otherwise overtake it.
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
    redis.call('LPUSH', arrivals_key, number('taken') .. ' ' .. number('oldest'))
  end
  for i = 1, #newest_first, 1000 do
    redis.call('LPUSH', events_key, unpack(newest_first, i, math.min(i + 999, #newest_first)))
  end
  set_state('taken', number('taken') - #newest_first, 'oldest', wave.oldest)
  count_move()
end

local function rows_in_window()
  local count = redis.call('SCARD', rows_key)
  for _, line in ipairs(count > 0 and redis.call('LRANGE', settled_key, 0, -1) or {}) do
    count = count - select(2, string.gsub(line, ' ', ''))
  end
  return count
end

-- Make a batch a dead letter. It keeps its id and all that makes its body.
-- The event log keeps its own rows that are set aside, so those leave Redis.
local function bury(wave, batch, reason)
  local letter = {id = batch.id, time = batch.time, form = batch.form, count = batch.count,
    bytes = batch.bytes, oldest = wave.oldest, died = now, error = reason, body = body_of(batch)}
  local joined, others = events_of(batch), settle_rows(batch, 'set_aside')
  if others then
    joined = table.concat(others, '\n')
    letter.id, letter.count, letter.bytes = new_id(batch.id), #others, #joined - math.max(#others - 1, 0)
    letter.body = nil
    set_state('bytes', number('bytes') - batch.bytes + letter.bytes)
  end
  if letter.count > 0 then
    redis.call('RPUSH', dead_key, cjson.encode(letter) .. '\n' .. joined)
    set_state('dead_bytes', number('dead_bytes') + letter.bytes,
      'dead_events', number('dead_events') + letter.count)
    count_move()
  end
  remove_batch(wave, batch)
  forget_failures()
  clear_state('refused_since')
end

local function is_requested_for(wave, batch)
  return wave.request and (wave.target or batch.id) == batch.id
end

-- Do what an operator asked for the stuck batch: 'skip' or 'split'.
local function skip_or_split(request, wave, batch)
  if request == 'skip' then return bury(wave, batch, state.error or state.setback or '') end
  put_back(wave, function(other) return wave.serial or other.chain == batch.chain end)
  set_state('singles', number('singles') + batch.count)
  clear_state('narrow')
  forget_failures()
end
