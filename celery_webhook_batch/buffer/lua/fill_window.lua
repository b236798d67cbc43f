-- Appends deliveries that the caller read from the event log after open_window.lua.
--
-- Arguments: token, as given to open_window.lua; has_more, whether the log may have more; and
-- has_dropped, whether the read has dropped stale deliveries, so that the next will get further.
-- ARGV[2] is the new entries, joined by newlines.
--
-- Replies 'done'; 'stale' if the token is no longer valid; or 'memory' if Redis is too full.
--@include _app
--@include _pushing

if redis.call('GET', feeder_key) ~= args.token then return reply('stale') end
redis.call('DEL', feeder_key)

if ARGV[2] ~= '' then
  if memory_refusal(#ARGV[2], true, redis.call('GET', pace_key)) then return reply('memory') end
  local entries, refs = split_lines(ARGV[2]), {}
  for i, entry in ipairs(entries) do refs[i] = delivery_ref_of(entry) end
  push_entries(entries, 1, #ARGV[2] - #entries + 1)
  for i = 1, #refs, 1000 do
    redis.call('SADD', rows_key, unpack(refs, i, math.min(i + 999, #refs)))
  end
end
if args.has_more then
  -- With nothing to send, 'maybe' makes the next flush wait a moment, which avoids a busy loop.
  set_state('feed', (args.has_dropped or redis.call('EXISTS', events_key) == 1) and 'more'
    or 'maybe')
elseif state.feed == 'reading' then
  clear_state('feed')
end
return reply('done')
