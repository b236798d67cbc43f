-- Whether Redis has memory to spare for an app. Returns the fields of a refusal, or nothing.
-- Asking is slow, so it does that only if `must_ask`, or if the app is not draining. Such an app
-- gets less of Redis, so that room remains for the others.
local function lack_of_memory(size, must_ask, pace)
  local is_stuck = state.paused or state.parked or state.failures
    or (pace == 'slow' and number('bytes') > 1048576)
  local info = (must_ask or is_stuck) and redis.pcall('INFO', 'memory') -- An ACL may forbid it.
  if type(info) == 'string' then
    local most = tonumber(string.match(info, '\nmaxmemory:(%d+)')) or 0
    local used = tonumber(string.match(info, '\nused_memory:(%d+)')) or 0
    local percent = is_stuck and 70 or 90
    if most > 0 and used + size > most * percent / 100 then
      return {used = used, limit = most, percent = percent}
    end
  end
end

-- Push entries[first] and all after it, which take `size` bytes, on the end of the app's list.
local function push_entries(entries, first, size)
  local length
  for i = first, #entries, 1000 do
    length = redis.call('RPUSH', events_key, unpack(entries, i, math.min(i + 999, #entries)))
  end
  -- Events carry no time of their own. One mark a second tells the age of the oldest.
  local before = length - (#entries - first + 1)
  if before == 0 or not state.format then
    set_state('bytes', number('bytes') + size, 'oldest', now, 'marked', now)
  elseif now - number('marked') >= 1000 then
    redis.call('RPUSH', arrivals_key, (number('taken') + before) .. ' ' .. now)
    set_state('bytes', number('bytes') + size, 'marked', now)
  else
    state.bytes = redis.call('HINCRBY', state_key, 'bytes', size)
  end
end
