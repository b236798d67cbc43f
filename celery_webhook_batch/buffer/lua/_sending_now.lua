-- What the scripts share that cut an app's wait short.
--@include _wave

-- Have the next flush start at once, and reply 'done' with its ticket.
local function send_now(wave)
  spend_ticket()
  clear_state('not_before')
  if wave and not wave.token then redis.call('HSET', batch_key, 'due', now) end
  return reply('done', {ticket = schedule()})
end

-- Give the app the whole of retry_for and set_aside_after again.
local function restart_clocks()
  for _, name in ipairs({'failing_since', 'refused_since'}) do
    if state[name] then set_state(name, now) end
  end
end
