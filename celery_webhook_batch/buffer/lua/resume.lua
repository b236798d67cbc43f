-- Sends now, without waiting for a retry's time.
-- ARGV 3: 'resume' (the app must be paused), 'retry' (it must not be) or 'either'.
-- Returns {'done', ticket}, or {why not}.
--@include _batch

local mode, B = ARGV[3], current()
if mode == 'resume' and not S.paused then return {'running'} end
if mode == 'retry' then
  if S.paused then return {'paused'} end
  if is_in_flight(B) then return {'sending'} end
  if not B and num('replay') == 0 and redis.call('EXISTS', events) == 0 then return {'empty'} end
end

run_even_if_full()
spend_ticket()
drop('paused')
if mode ~= 'retry' and S.failing_since then put('failing_since', now) end
if B and not B.token then redis.call('HSET', batch, 'due', now) end
return {'done', schedule()}
