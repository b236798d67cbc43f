-- Records that the event log has deliveries waiting for an endpoint, and schedules a flush that
-- will read them.
--
-- Arguments:
-- - delay_ms, lookahead_ms: as for `schedule` in _schedule.lua.
-- - is_running: set by the maintenance after a recovery sweep, which has found in the database that
--   the endpoint is not paused or otherwise held back.
-- - is_early: the deliveries' transaction has yet to commit.
--
-- Replies 'done', with a ticket if the caller must publish a flush message.
--@include _app

run_even_if_full()
if args.is_running then clear_state('parked') end
if not (args.is_running or args.is_early) then
  if state.feed ~= 'more' then set_state('feed', 'new') end
elseif not state.feed or state.feed == 'reading' then
  -- A flush might find nothing: Redis may have the deliveries already, or they may not be committed.
  set_state('feed', 'maybe')
end
return reply('done', {ticket = schedule(args.delay_ms, args.lookahead_ms)})
