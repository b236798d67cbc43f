-- Stops scheduling flushes for a stored endpoint that a flush found paused or otherwise held back
-- in the database, and frees the memory of the deliveries that the database has anyway.
--
-- Arguments: ticket, if the flush message had one. If the ticket is out of date, nothing is done,
-- because the endpoint may have changed since the flush read it.
--
-- Replies 'done'.
--@include _wave
--@include _wave_changes

-- Return whether a batch can leave Redis: the endpoint has certainly not accepted it, so its events
-- may get a new webhook id, and all of them are in the event log.
local function can_rebuild(batch)
  if batch.unsure then return false end
  for _, entry in ipairs(split_lines(events_of(batch))) do
    if not delivery_ref_of(entry) then return false end
  end
  return true
end

if args.ticket and args.ticket ~= state.ticket then return reply('done') end
run_even_if_full()
discard_ticket()
set_state('parked', 1)
redis.call('DEL', feeder_key) -- The flush opened the window, and will not fill it.
shrink_window(0)
-- A small wave stays, so that an operator can still see, skip or split the stuck batch. A claimed
-- wave stays even if the claim has expired, since any of its batches may have been accepted.
local wave = read_wave()
if wave and not wave.token and undelivered_bytes() > FAILING_BYTES
  and redis.call('EXISTS', events_key) == 0 then
  put_back(wave, can_rebuild)
  shrink_window(0)
end
schedule()
return reply('done')
