-- Begins to fill an endpoint's window, the part of its waiting deliveries that is copied into
-- Redis. The caller then reads the event log, and runs fill_window.lua. If several workers begin at
-- once, only the last can finish, since the others may have read deliveries that have been sent
-- meanwhile.
--
-- Arguments: token, for fill_window.lua; and ticket, if the flush message had one.
--
-- Replies 'open' with rows, unrecorded, bytes, draining, lacks_probe and expiry_margin, which
-- OpenWindow in window.py describes. Replies 'nothing' if the endpoint is paused or the ticket is
-- out of date.
--@include _window
--@include _wave_changes

if state.paused or (args.ticket and args.ticket ~= state.ticket) then return reply('nothing') end

run_even_if_full()
redis.call('SET', feeder_key, args.token, 'EX', 600)
-- Unless notify_waiting.lua changes this meanwhile, the caller's read of the log misses nothing.
if state.feed then set_state('feed', 'reading') end
local refs = redis.call('SMEMBERS', rows_key)
return reply('open', {
  rows = table.concat(refs, ' '),
  unrecorded = #refs > 0 and #refs - count_pending_deliveries(),
  bytes = undelivered_bytes(),
  draining = not state.failures and redis.call('GET', pace_key),
  lacks_probe = state.refused_since and redis.call('EXISTS', events_key) == 0 and 1,
  expiry_margin = state.expiry_margin,
})
