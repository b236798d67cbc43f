-- Schedules a flush if the endpoint has an expired claim, a retry that is due or unclaimed events,
-- and its debounce lock is free.
--
-- Arguments: lookahead_ms. A retry counts as due if it is due within this time.
--
-- Replies 'done', with a ticket if the caller must publish a flush message.
--@include _app

run_even_if_full()
return reply('done', {ticket = schedule(0, args.lookahead_ms)})
