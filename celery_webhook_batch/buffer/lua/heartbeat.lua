-- Reads or records when the recovery sweep ran. Normally Celery beat starts the sweep, and a worker
-- stands in if beat does not.
--
-- KEYS:
-- - 1 and 2: the last run by beat and by a stand-in, for any deployment with this key prefix.
-- - 3 and 4: the same for the caller's own deployment.
-- - 5: the lease that lets only one worker of that deployment stand in.
--
-- Arguments: ran_for, 'beat' or 'stand_in', to record a run; or lease_ms, to ask for the lease.
--
-- Replies 'heartbeat' with now, the ages of the four runs from before this call, and leased if the
-- caller got the lease.
--@include _args

-- Set a key to the current time. The deletion comes first, so that this runs on a full Redis.
local function overwrite(key, lifetime_ms)
  redis.call('DEL', key)
  redis.call('SET', key, now, 'PX', lifetime_ms)
end

local fields = {now = now}
for i, name in ipairs({'any_beat', 'any_stand_in', 'own_beat', 'own_stand_in'}) do
  local last = tonumber(redis.call('GET', KEYS[i]))
  fields[name .. '_age_ms'] = last and now - last
  if string.sub(name, 5) == args.ran_for then overwrite(KEYS[i], 30 * 86400000) end
end
if args.lease_ms and redis.call('EXISTS', KEYS[5]) == 0 then
  overwrite(KEYS[5], args.lease_ms)
  fields.leased = 1
end
return reply('heartbeat', fields)
