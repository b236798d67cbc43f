-- Marks every dead letter to be sent again, ahead of the waiting events.
-- Replies 'done' with events, ticket and paused; or 'no_dead_letters'.
--@include _app

local letters = redis.call('LLEN', dead_key)
if letters <= number('replay') then return reply('no_dead_letters') end

run_even_if_full()
local count = number('dead_events') - number('replay_events')
set_state('replay', letters, 'replay_events', number('dead_events'))
return reply('done', {events = count, ticket = schedule(), paused = state.paused})
