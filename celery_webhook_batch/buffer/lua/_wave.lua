-- The app's one wave: the batches that were cut together and are claimed together.
-- They share the batch hash. Batch 1 has plain field names, and batch n has names like `id:n`.
-- Batches of one chain go in order, one at a time. Different chains share no ordering key.
--
-- The fields of the batch hash, of which those down to proof_at are each batch's own:
--   id, time, form, events: all that makes the body. form is envelope, bare, or unknown if
--       there was no endpoint. For a format other than ours, a colon and that name follow, and
--       then :render if it has one. Events are joined by newlines
--   body: what that format rendered, which is then what is sent
--   count, bytes, size: of its entries; size is that of their joined JSON, if they have
--       headings
--   chain, role: its chain; unsent, probe or replay
--   unsure, culprit: an attempt may have been accepted; it is one event, refused in a way that
--       is usually about the body
--   refusals, proof_at: how often it has been refused; at how many refusals it is set aside,
--       once a later event was accepted
--   unrendered: since when a format has failed for a batch of the wave
--   lonely: the test of its refused event waits for a later event
--   open, serial: the numbers of the batches that are left, if not just 1; whether all count as
--       one chain
--   oldest, after: when its oldest event arrived; the batch whose acknowledgement claimed it
--   address, doubted: checksums of the URL of its last claim, and of the last URL that may have
--       accepted a batch
--   token, due: with a token, due is when the claim ends. Without, it is when the retry may go
--   corrected: the endpoint has changed during this claim, so its holder must not wait on under
--       the old settings, and a failure is retried at once
--   takeovers: how often its claim has run out
--   request, target: skip or split, to be done if the attempt in flight fails; the id of its
--       batch
--@include _app

local BATCH_FIELDS = {'id', 'time', 'form', 'count', 'bytes', 'size', 'chain', 'unsure', 'role',
  'culprit', 'refusals', 'proof_at', 'events', 'body'}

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
  local due, token, open, request, target, oldest, serial, after, corrected = unpack(redis.call(
    'HMGET', batch_key, 'due', 'token', 'open', 'request', 'target', 'oldest', 'serial', 'after',
    'corrected'))
  return due and {due = tonumber(due), token = token, open = open or '1', request = request,
    target = target, oldest = oldest, serial = serial, after = after, corrected = corrected}
end

-- Without its events. Its `size` is that of their JSON when joined; `bytes` is what they take here.
local function read_batch(n)
  local id, time, form, count, bytes, size, chain, unsure, role, culprit, refusals, proof_at =
    unpack(redis.call('HMGET', batch_key, field_names(n, #BATCH_FIELDS - 2)))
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

-- What its format rendered. Only a format other than ours is named in `form`, after a colon.
local function body_of(batch)
  return string.find(batch.form, ':', 1, true) and redis.call('HGET', batch_key, field('body', batch.n))
    or nil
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

local function forget_failures()
  clear_state('failures', 'failing_since', 'error')
end

-- Note what became of a batch's rows of the event log. Returns its other entries, if it had rows.
local function settle_rows(batch, outcome)
  if redis.call('EXISTS', rows_key) == 0 then return false end
  local rows, others = {outcome}, {}
  for _, entry in ipairs(split_lines(events_of(batch))) do
    local row = row_of(entry)
    if row then rows[#rows + 1] = row else others[#others + 1] = entry end
  end
  return #rows > 1 and redis.call('RPUSH', settled_key, table.concat(rows, ' ')) and others
end

-- A webhook id. The clock is in it, so a delayed copy of a call cannot make the same one. It starts
-- with the time, so that the history's index grows at its end.
local function new_id(seed)
  local digest = redis.sha1hex(seed .. ' ' .. clock[1] .. ' ' .. clock[2])
  return string.format('msg_%08x%03x%s', clock[1], now % 1000, string.sub(digest, 1, 21))
end
