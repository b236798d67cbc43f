-- Starts to fill the window from the event log. Of several at once, only the last to start can
-- finish: the others may have read rows that have been delivered since.
-- Arguments: token; and ticket, if a message brought one.
-- Replies 'open' with rows, how many of those are unrecorded, bytes, draining and lacks_probe; or
-- 'nothing' if the caller's claim would be refused.
--@include _window
--@include _wave_changes

if state.paused or (args.ticket and args.ticket ~= state.ticket) then return reply('nothing') end

run_even_if_full()
redis.call('SET', feeder_key, args.token, 'EX', 600)
-- Unless a poke changes this, the caller's reading is complete.
if state.feed then set_state('feed', 'reading') end
local rows = redis.call('SMEMBERS', rows_key)
return reply('open', {
  rows = table.concat(rows, ' '),
  unrecorded = #rows > 0 and #rows - rows_in_window(),
  bytes = number('bytes') - number('dead_bytes'),
  draining = not state.failures and redis.call('GET', pace_key),
  lacks_probe = state.refused_since and redis.call('EXISTS', events_key) == 0 and 1,
})
