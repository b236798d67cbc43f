-- Functions that check Redis's free memory, and add entries to an endpoint's waiting list.

-- Return the fields for a refusal if Redis cannot spare `size` more bytes, and otherwise nil.
--
-- Asking Redis for its memory use is slow, so that is done only if `must_ask` is set or the
-- endpoint is stuck (paused, failing, or slow with a large backlog). A stuck endpoint is refused at
-- a lower level, so that memory remains for the others.
local function memory_refusal(size, must_ask, pace)
  local is_stuck = state.paused or state.parked or state.failures
    or (pace == 'slow' and state_number('bytes') > 1048576)
  local info = (must_ask or is_stuck) and redis.pcall('INFO', 'memory') -- An ACL may forbid INFO.
  if type(info) == 'string' then
    local maxmemory = tonumber(string.match(info, '\nmaxmemory:(%d+)')) or 0
    local used = tonumber(string.match(info, '\nused_memory:(%d+)')) or 0
    local percent = is_stuck and 70 or 90
    if maxmemory > 0 and used + size > maxmemory * percent / 100 then
      return {used = used, limit = maxmemory, percent = percent}
    end
  end
end

-- Append entries[first] and all later entries, which take `size` bytes, to the waiting list.
local function push_entries(entries, first, size)
  local length
  for i = first, #entries, 1000 do
    length = redis.call('RPUSH', events_key, unpack(entries, i, math.min(i + 999, #entries)))
  end
  -- Entries hold no time. Recording one arrival a second is enough to know the age of the oldest.
  local previous_length = length - (#entries - first + 1)
  if previous_length == 0 or not state.format then
    set_state('bytes', state_number('bytes') + size, 'oldest', now, 'marked', now)
  elseif now - state_number('marked') >= 1000 then
    redis.call('RPUSH', arrivals_key, (state_number('taken') + previous_length) .. ' ' .. now)
    set_state('bytes', state_number('bytes') + size, 'marked', now)
  else
    state.bytes = redis.call('HINCRBY', state_key, 'bytes', size)
  end
end
