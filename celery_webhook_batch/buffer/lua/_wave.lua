-- The app's one wave: the batches that were cut together and are claimed together.
-- They share the batch hash. Batch 1 has plain field names, and batch n has names like `id:n`.
-- Batches of one chain go in order, one at a time. Different chains share no ordering key.
--@include _app

local BATCH_FIELDS = {'id', 'time', 'form', 'count', 'bytes', 'size', 'chain', 'unsure', 'role',
  'culprit', 'refusals', 'proof_at', 'events'}

local function field(name, n)
  return n == '1' and name or name .. ':' .. n
end

local function field_names(n, count)
  if n == '1' then return unpack(BATCH_FIELDS, 1, count) end
  local names = {}
  for i = 1, count do names[i] = field(BATCH_FIELDS[i], n) end
  return unpack(names)
end

-- The claim, and in `open` the numbers of the batches that are left; or false.
local function read_wave()
  local due, token, open, request, target, oldest, serial, after = unpack(redis.call('HMGET',
    batch_key, 'due', 'token', 'open', 'request', 'target', 'oldest', 'serial', 'after'))
  return due and {due = tonumber(due), token = token, open = open or '1', request = request,
    target = target, oldest = oldest, serial = serial, after = after}
end

-- Without its events. Its `size` is that of their JSON when joined; `bytes` is what they take here.
local function read_batch(n)
  local id, time, form, count, bytes, size, chain, unsure, role, culprit, refusals, proof_at =
    unpack(redis.call('HMGET', batch_key, field_names(n, #BATCH_FIELDS - 1)))
  return id and {n = n, id = id, time = time, form = form, count = tonumber(count),
    bytes = tonumber(bytes), size = tonumber(size) or bytes + count - 1, chain = chain or '1',
    unsure = unsure, role = role, culprit = culprit, refusals = tonumber(refusals) or 0,
    proof_at = proof_at}
end

local function read_batches(wave)
  local batches = {}
  for n in string.gmatch(wave.open, '%d+') do
    batches[#batches + 1] = read_batch(n)
    if wave.serial then batches[#batches].chain = '1' end
  end
  return batches
end

local function events_of(batch)
  return redis.call('HGET', batch_key, field('events', batch.n))
end

-- Set a field of a batch, or delete it if the value is false.
local function mark(batch, name, value)
  batch[name] = value
  if value then
    redis.call('HSET', batch_key, field(name, batch.n), value)
  else
    redis.call('HDEL', batch_key, field(name, batch.n))
  end
end

-- The wave goes with its last batch, and its `open` is then empty.
local function remove_batch(wave, batch)
  if wave.open == batch.n then
    wave.open = ''
    redis.call('DEL', batch_key)
    return
  end
  wave.open = string.sub(string.gsub(' ' .. wave.open .. ' ', ' ' .. batch.n .. ' ', ' ', 1), 2, -2)
  redis.call('HDEL', batch_key, field_names(batch.n, #BATCH_FIELDS))
  redis.call('HSET', batch_key, 'open', wave.open)
end

local function is_in_flight(wave)
  return wave and wave.token and wave.due > now
end

-- End the claim. What is left of the wave may go again at `due`.
local function unclaim(wave, due)
  if wave.open ~= '' then
    redis.call('HDEL', batch_key, 'token', 'request', 'target')
    redis.call('HSET', batch_key, 'due', due)
  end
end

local function forget_failures()
  clear_state('failures', 'failing_since', 'error')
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
end

-- Note what became of a batch's rows of the event log. Returns its other entries, if it had rows.
local function settle_rows(batch, outcome)
  if number('format') < 2 or redis.call('EXISTS', rows_key) == 0 then return false end
  local rows, others = {outcome}, {}
  for _, entry in ipairs(split_lines(events_of(batch))) do
    local row = row_of(entry)
    if row then rows[#rows + 1] = row else others[#others + 1] = entry end
  end
  return #rows > 1 and redis.call('RPUSH', settled_key, table.concat(rows, ' ')) and others
end

local function rows_in_window()
  local count = redis.call('SCARD', rows_key)
  for _, line in ipairs(count > 0 and redis.call('LRANGE', settled_key, 0, -1) or {}) do
    count = count - select(2, string.gsub(line, ' ', ''))
  end
  return count
end

-- A webhook id. The clock is in it, so a delayed copy of a call cannot make the same one. It starts
-- with the time, so that the history's index grows at its end.
local function new_id(seed)
  local digest = redis.sha1hex(seed .. ' ' .. clock[1] .. ' ' .. clock[2])
  return string.format('msg_%08x%s', clock[1], string.sub(digest, 1, 24))
end

-- Make a batch a dead letter. It keeps its id, time and form, and so its body.
-- The event log keeps its own rows that are set aside, so those leave Redis.
local function bury(wave, batch, reason)
  local letter = {id = batch.id, time = batch.time, form = batch.form, count = batch.count,
    bytes = batch.bytes, oldest = wave.oldest, died = now, error = reason}
  local joined, others = events_of(batch), settle_rows(batch, 'set_aside')
  if others then
    joined = table.concat(others, '\n')
    letter.id, letter.count, letter.bytes = new_id(batch.id), #others, #joined - math.max(#others - 1, 0)
    set_state('bytes', number('bytes') - batch.bytes + letter.bytes)
  end
  if letter.count > 0 then
    redis.call('RPUSH', dead_key, cjson.encode(letter) .. '\n' .. joined)
    set_state('dead_bytes', number('dead_bytes') + letter.bytes,
      'dead_events', number('dead_events') + letter.count)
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
  if request == 'skip' then return bury(wave, batch, state.error or '') end
  put_back(wave, function(other) return wave.serial or other.chain == batch.chain end)
  set_state('singles', number('singles') + batch.count)
  clear_state('narrow')
  forget_failures()
end
