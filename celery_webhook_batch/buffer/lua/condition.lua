-- Says how an app of the event log stands, and what became of its rows.
-- Replies 'condition', with the fields of a Condition.
--@include _window

return reply('condition', {
  error = state.failures and (state.error or ''),
  paused = state.paused,
  parked = state.parked,
  empty = number('replay') == 0 and redis.call('EXISTS', events_key, batch_key) == 0 and 1,
  settled = redis.call('LRANGE', settled_key, 0, -1),
})
