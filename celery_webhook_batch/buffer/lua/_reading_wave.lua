-- Functions that read an endpoint's wave, which _wave.lua describes. They need batch_key.

local BATCH_FIELDS = {'id', 'time', 'form', 'count', 'bytes', 'size', 'chain', 'unsure', 'role',
  'culprit', 'refusals', 'proof_at', 'events', 'body'}

-- Return the name that a field of batch n has in the batch hash.
local function batch_field(name, n)
  return n == '1' and name or name .. ':' .. n
end

-- Return the names that the first `count` of BATCH_FIELDS have for batch n.
local function batch_field_names(n, count)
  if n == '1' then return unpack(BATCH_FIELDS, 1, count) end
  local names = {}
  for i = 1, count do names[i] = batch_field(BATCH_FIELDS[i], n) end
  return unpack(names)
end

-- Return the wave's claim and other shared fields, or false if the endpoint has no wave.
local function read_wave()
  local due, token, open, request, target, oldest, serial, after, corrected, unrendered =
    unpack(redis.call('HMGET', batch_key, 'due', 'token', 'open', 'request', 'target', 'oldest',
      'serial', 'after', 'corrected', 'unrendered'))
  return due and {due = tonumber(due), token = token, open = open or '1', request = request,
    target = target, oldest = oldest, serial = serial, after = after, corrected = corrected,
    unrendered = unrendered}
end

-- Return batch n without its events and body, or false if there is no such batch. `size` is the
-- size of the events' joined JSON, and `bytes` is what their entries take in Redis.
local function read_batch(n)
  local id, time, form, count, bytes, size, chain, unsure, role, culprit, refusals, proof_at =
    unpack(redis.call('HMGET', batch_key, batch_field_names(n, #BATCH_FIELDS - 2)))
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
  return redis.call('HGET', batch_key, batch_field('events', batch.n))
end

local function is_in_flight(wave)
  return wave and wave.token and wave.due > now
end
