-- Reads a few waiting events, and changes nothing.
-- Arguments: position, where to start; draining does not move positions. Absent for the very start.
-- Replies 'page' with events and the next position; at the very start also batch_id and batch_events.
--@include _app

local from = math.max((args.position or number('taken')) - number('taken'), 0)
local page, bytes = {}, 0
repeat
  local some = redis.call('LRANGE', events_key, from + #page, from + #page + 7)
  for _, event in ipairs(some) do
    page[#page + 1], bytes = event, bytes + #event
  end
until #some == 0 or #page >= 256 or bytes >= 262144
local batch = args.position and {} or redis.call('HMGET', batch_key, 'id', 'events')
return reply('page', {position = number('taken') + from + #page, events = page,
  batch_id = batch[1], batch_events = batch[2]})
