-- Appends what the event log gave since open_window.
-- Arguments: token; has_more. ARGV[2] is the new entries, joined by newlines.
-- Replies 'done', 'stale', or 'memory' if there is no room for the entries.
--@include _app
--@include _pushing

if redis.call('GET', feeder_key) ~= args.token then return reply('stale') end
redis.call('DEL', feeder_key)

if ARGV[2] ~= '' then
  if lack_of_memory(#ARGV[2], true, redis.call('GET', pace_key)) then return reply('memory') end
  local entries, rows = split_lines(ARGV[2]), {}
  for i, entry in ipairs(entries) do rows[i] = row_of(entry) end
  push_entries(entries, 1, #ARGV[2] - #entries + 1)
  for i = 1, #rows, 1000 do redis.call('SADD', rows_key, unpack(rows, i, math.min(i + 999, #rows))) end
end
if args.has_more then
  -- With nothing to send, the next flush waits a moment, or it would ask again without a pause.
  set_state('feed', redis.call('EXISTS', events_key) == 1 and 'more' or 'maybe')
elseif state.feed == 'reading' then
  clear_state('feed')
end
return reply('done')
