-- Reads a page of an endpoint's waiting events, and changes nothing.
--
-- Arguments: position, from the previous reply, or none for the first page. A position stays valid
-- while events leave the front of the list.
--
-- Replies 'page' with events and the next position. The first page also has batches: for each batch
-- of the wave, its id, its joined entries and any rendered body.
--@include _wave

local from = math.max((args.position or state_number('taken')) - state_number('taken'), 0)
local page, bytes = {}, 0
repeat
  local entries = redis.call('LRANGE', events_key, from + #page, from + #page + 7)
  for _, event in ipairs(entries) do
    page[#page + 1], bytes = event, bytes + #event
  end
until #entries == 0 or #page >= 256 or bytes >= 262144
local wave, batches = not args.position and read_wave(), {}
for i, batch in ipairs(wave and read_batches(wave) or {}) do
  batches[i] = {batch.id, events_of(batch), body_of(batch) or nil}
end
return reply('page', {position = state_number('taken') + from + #page, events = page,
  batches = batches})
