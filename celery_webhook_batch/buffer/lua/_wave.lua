-- Reads and updates an endpoint's wave: the batches that were built together and are claimed
-- together. An endpoint has at most one wave. Its batches are divided into chains. The batches of a
-- chain are sent in order, one at a time, and different chains share no ordering key.
--
-- The whole wave is in the batch hash. Batch 1 has plain field names, and batch n has names like
-- `id:n`.
--
-- The fields of each batch:
-- - id, time, events: the webhook id, the time for the body, and the entries joined by newlines.
-- - form: envelope or bare, or unknown if the app id had no endpoint. For a format other than the
--   standard one, `:<format>` follows, and then `:render` if the format has a render function.
-- - body: what that format rendered. If it is set, it is what is sent.
-- - count, bytes: the number and the total size of the entries.
-- - size: the size of the events' joined JSON. It is set only if the entries have headings.
-- - chain: the number of the batch's chain.
-- - role: unsent (built with others and not yet tried), probe (sent to test a refusal) or replay.
-- - unsure: an attempt may have been accepted.
-- - culprit: the batch is one event, refused with a status that is usually about the body.
-- - refusals: how many times the batch has been refused.
-- - proof_at: the number of refusals at which it is set aside. Set once a later event was accepted.
--
-- The fields of the whole wave:
-- - token: the claim token, while the wave is claimed.
-- - due: with a token, when the claim expires. Without, when the retry may start.
-- - open: the numbers of the batches that are left. If it is not set, there is only batch 1.
-- - serial: all batches count as one chain, because a probe has been added.
-- - oldest: when the wave's oldest event arrived.
-- - after: the id of the batch whose acknowledgement claimed this wave.
-- - address: a checksum of the endpoint's URL at the last claim.
-- - doubted: a checksum of the last URL that may have accepted one of the batches.
-- - corrected: the endpoint was changed during this claim. So the claim's holder must not go on
--   waiting under the old settings, and a failure is retried at once.
-- - takeovers: how many times a claim on the wave has expired and been taken over.
-- - request, target: an operator's skip or split, and the id of its batch. It is carried out if the
--   attempt in flight fails.
-- - unrendered: since when the format has been failing to render one of the batches.
-- - lonely: the test of a refused event is waiting for a later event to send as a probe.
--@include _app
--@include _reading_wave

-- Return the body that the batch's format rendered, if any. A batch in the standard format has
-- none, and is recognised by the lack of a colon in `form`.
local function body_of(batch)
  return string.find(batch.form, ':', 1, true)
    and redis.call('HGET', batch_key, batch_field('body', batch.n)) or nil
end

-- Remove a batch from the wave. Removing the last deletes the wave, and leaves `wave.open` empty.
local function remove_batch(wave, batch)
  if wave.open == batch.n then
    wave.open = ''
    redis.call('DEL', batch_key)
    return
  end
  wave.open = string.sub(string.gsub(' ' .. wave.open .. ' ', ' ' .. batch.n .. ' ', ' ', 1), 2, -2)
  redis.call('HDEL', batch_key, batch_field_names(batch.n, #BATCH_FIELDS))
  redis.call('HSET', batch_key, 'open', wave.open)
end

local function forget_failures()
  clear_state('failures', 'failing_since', 'error', 'silent_host', 'silent_at')
end

-- Record `result` (delivered or set_aside) for the batch's events that came from the event log, to
-- be written back later. Return the references of those deliveries, and the batch's other entries.
-- The second value is nil if no event came from the log.
local function record_results(batch, result)
  local refs, other_entries = {}, {}
  if redis.call('EXISTS', rows_key) == 0 then return refs end
  for _, entry in ipairs(split_lines(events_of(batch))) do
    local ref = delivery_ref_of(entry)
    if ref then
      refs[#refs + 1] = ref
    else
      other_entries[#other_entries + 1] = entry
    end
  end
  if #refs == 0 then return refs end
  redis.call('RPUSH', settled_key, result .. ' ' .. table.concat(refs, ' '))
  return refs, other_entries
end

-- Return a new webhook id. The clock is hashed into it, so a delayed copy of a call cannot make the
-- same id. The id starts with the time, so that the history's index grows only at its end.
local function new_webhook_id(seed)
  local digest = redis.sha1hex(seed .. ' ' .. clock[1] .. ' ' .. clock[2])
  return string.format('msg_%08x%03x%s', clock[1], now % 1000, string.sub(digest, 1, 21))
end

-- Return the size of the events that are in the wave or on the waiting list.
local function undelivered_bytes()
  return state_number('bytes') - state_number('dead_bytes')
end
