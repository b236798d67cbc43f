-- Keeps track of who runs recovery.
-- KEYS: when beat last had it run, when a worker that stood in last did, and the stand-in's lease.
-- Arguments: ran_for, 'beat' or 'stand_in', to record a run; or lease_ms, to ask for the lease.
-- Replies 'heartbeat' with now, leased, and beat_age_ms and stand_in_age_ms as they were before.
--@include _args

-- The deletion comes first, so that this runs on a full Redis.
local function overwrite(key, lifetime_ms)
  redis.call('DEL', key)
  redis.call('SET', key, now, 'PX', lifetime_ms)
end

local keys, fields = {beat = KEYS[1], stand_in = KEYS[2]}, {now = now}
for name, key in pairs(keys) do
  local last = tonumber(redis.call('GET', key))
  fields[name .. '_age_ms'] = last and now - last
end
if args.ran_for then overwrite(keys[args.ran_for], 30 * 86400000) end
if args.lease_ms and redis.call('EXISTS', KEYS[3]) == 0 then
  overwrite(KEYS[3], args.lease_ms)
  fields.leased = 1
end
return reply('heartbeat', fields)
