-- Drops the event log's deliveries that wait in Redis and are in no batch yet, because older events
-- have been queued ahead of them. The next flush copies the deliveries again, in their new order.
--
-- Replies 'done', with a ticket if the caller must publish a flush message.
--@include _wave
--@include _wave_changes

run_even_if_full()
if redis.call('DEL', feeder_key) == 1 then
  -- The fill that was under way may have read newer deliveries only.
  set_state('feed', state.feed == 'new' and 'new' or 'more')
end
shrink_window(0)
return reply('done', {ticket = schedule()})
