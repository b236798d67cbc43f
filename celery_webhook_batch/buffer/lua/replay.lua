-- Marks every dead letter to be sent again, ahead of the waiting events.
-- Returns {'done', ticket, '', events, 0, still paused}, or {'alive'} if there are none.
--@include _common

local letters = redis.call('LLEN', dead)
if letters <= num('replay') then return {'alive'} end

run_even_if_full()
local count = num('dead_events') - num('replay_events')
put('replay', letters, 'replay_events', num('dead_events'))
return {'done', schedule(), '', count, 0, S.paused and 1 or 0}
