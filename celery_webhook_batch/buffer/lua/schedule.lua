-- Takes the lock if the app has an abandoned claim, a retry that is due, or unclaimed events.
-- Arguments: lookahead_ms, within which a retry counts as due.
-- Replies 'done', with a ticket if the caller must publish a flush.
--@include _app

run_even_if_full()
return reply('done', {ticket = schedule(0, args.lookahead_ms)})
