-- Skips or splits the stuck batch. If an attempt is in flight, that happens when it fails.
-- ARGV 3: 'skip' or 'split'.
-- Returns {'done' | 'deferred', ticket, id, events, may have been accepted, still paused},
-- or {'unstuck'}.
--@include _batch

local request, B = ARGV[3], current()
if not B or num('failures') == 0 then return {'unstuck'} end

run_even_if_full()
if S.paused == 'exhausted' then drop('paused') end -- Its cause is being removed.
local result = 'deferred'
if is_in_flight(B) then
  redis.call('HSET', batch, 'request', request)
else
  result = 'done'
  B.unsure = B.unsure or B.token
  carry_out(request, B)
  spend_ticket()
end
local paused = S.paused and 1 or 0
return {result, schedule(), B.id, B.count, B.unsure and 1 or 0, paused}
