-- Loads an endpoint's state hash, which _state.lua describes. It needs state_key.

-- A copy of the state hash. Change it only through set_state and clear_state.
local state = {}
do
  local flat = redis.call('HGETALL', state_key)
  for i = 1, #flat, 2 do state[flat[i]] = flat[i + 1] end
end
if state.format and state.format ~= '1' and state.format ~= '2' and state.format ~= '3' then
  return redis.error_reply('FORMAT this endpoint is stored in format ' .. state.format ..
    ', which needs a newer celery-webhook-batch')
end

-- Return a field of the state as a number, or 0 if it is not set.
local function state_number(field)
  return tonumber(state[field]) or 0
end
