-- Reports a stored endpoint's state in Redis, and its delivery results that await write-back.
--
-- Replies 'condition' with error, paused, parked, empty and settled. window.py turns these into an
-- EndpointCondition.
--@include _window

return reply('condition', {
  error = state.failures and (state.error or ''),
  paused = state.paused,
  parked = state.parked,
  empty = state_number('replay') == 0 and redis.call('EXISTS', events_key, batch_key) == 0 and 1,
  settled = redis.call('LRANGE', settled_key, 0, -1),
})
