-- Functions for the operator's actions that end an endpoint's wait: resume, retry and restart.
--@include _wave

-- Schedule a flush that starts at once, and return the reply 'done' with its ticket.
local function send_now(wave)
  discard_ticket()
  clear_state('not_before')
  if wave and not wave.token then redis.call('HSET', batch_key, 'due', now) end
  return reply('done', {ticket = schedule()})
end

-- Restart the periods retry_for and set_aside_after, so that the endpoint gets them in full again.
-- The time of a pause does not count as a delay on the sender's side either.
local function restart_clocks()
  for _, name in ipairs({'failing_since', 'refused_since', 'setback_since'}) do
    if state[name] then set_state(name, now) end
  end
end
