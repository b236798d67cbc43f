-- Keeps track of who runs recovery.
-- KEYS: when beat last had it run, and when a worker that stood in last did: for any project that
-- uses this prefix, and then for the caller's own. Last comes the lease of its stand-in.
-- Arguments: ran_for, 'beat' or 'stand_in', to record a run; or lease_ms, to ask for the lease.
-- Replies 'heartbeat' with now, leased, and the four ages as they were before.
--@include _args

-- The deletion comes first, so that this runs on a full Redis.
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
