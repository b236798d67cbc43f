-- Describes an app, and changes nothing.
-- Returns state, events, bytes, the oldest event's age (ms), failures, last error, next attempt (ms),
-- dead letters, why it is paused, the id of the batch at the head.
--@include _common

local f = redis.call('HMGET', batch, 'id', 'token', 'due', 'count', 'oldest')
local id, token, due = f[1], f[2], tonumber(f[3])
local waiting = redis.call('LLEN', events)
local count = waiting + (tonumber(f[4]) or 0) + num('replay_events')
local oldest = math.min(tonumber(f[5]) or now, waiting > 0 and tonumber(S.oldest) or now)

local name = count > 0 and 'scheduled' or 'idle'
if S.paused then
  name = 'paused'
elseif token and due > now then
  name = 'sending'
elseif id and not token then
  name = 'waiting'
end
return {name, count, num('bytes'), count > 0 and now - oldest, num('failures'), S.error or false,
  name == 'waiting' and due, redis.call('LLEN', dead) - num('replay'), S.paused or false, id}
