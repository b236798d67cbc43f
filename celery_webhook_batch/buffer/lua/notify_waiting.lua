-- Notes that the event log has rows for an app, and announces a flush that will read them.
-- Arguments: delay_ms; lookahead_ms; is_running, if recovery has found that the endpoint's row
-- does not hold it back.
-- Replies 'done', perhaps with a ticket.
--@include _app

run_even_if_full()
if args.is_running then clear_state('parked') end
if not args.is_running then
  if state.feed ~= 'more' then set_state('feed', 'new') end
elseif not state.feed or state.feed == 'reading' then
  set_state('feed', 'maybe') -- Recovery cannot tell whether the window has these rows already.
end
return reply('done', {ticket = schedule(args.delay_ms, args.lookahead_ms)})
