-- Doubles the endpoint's expiry margin, after a flush that sent nothing because an event expired
-- between the flush's start and its request.
--
-- The first event of a steady stream that has waited too long is always about to expire, so every
-- request could be cancelled. Later flushes therefore also drop what expires within the margin.
--
-- Replies 'done'.
--@include _app

local FIRST_MS, LONGEST_MS = 100, 3600000

if state.format then -- The state is gone if the endpoint has been purged.
  run_even_if_full()
  set_state('expiry_margin',
    math.min(math.max(2 * state_number('expiry_margin'), FIRST_MS), LONGEST_MS))
end
return reply('done')
