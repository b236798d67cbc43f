-- Reads a few waiting events, and changes nothing.
-- Arguments: position, where to start; draining does not move positions. Absent for the very start.
-- Replies 'page' with events and the next position; at the very start also batches, each
-- an id, its joined events and any rendered body.
--@include _wave

local from = math.max((args.position or number('taken')) - number('taken'), 0)
local page, bytes = {}, 0
repeat
  local some = redis.call('LRANGE', events_key, from + #page, from + #page + 7)
  for _, event in ipairs(some) do
    page[#page + 1], bytes = event, bytes + #event
  end
until #some == 0 or #page >= 256 or bytes >= 262144
local wave, batches = not args.position and read_wave(), {}
for i, batch in ipairs(wave and read_batches(wave) or {}) do
  batches[i] = {batch.id, events_of(batch), body_of(batch) or nil}
end
return reply('page', {position = number('taken') + from + #page, events = page, batches = batches})
