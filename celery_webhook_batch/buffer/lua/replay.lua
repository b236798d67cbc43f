-- Marks all of an endpoint's dead letters to be sent again, ahead of the waiting events.
--
-- Replies 'done' with events (how many were marked), ticket and paused; or 'no_dead_letters'.
--@include _app

local letters = redis.call('LLEN', dead_key)
if letters <= state_number('replay') then return reply('no_dead_letters') end

run_even_if_full()
local count = state_number('dead_events') - state_number('replay_events')
set_state('replay', letters, 'replay_events', state_number('dead_events'))
return reply('done', {events = count, ticket = schedule(), paused = state.paused})
