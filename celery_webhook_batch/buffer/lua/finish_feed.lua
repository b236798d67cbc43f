-- Ends an exchange with the event log: forgets what the log was told, and appends what it gave.
-- Arguments: token; recorded, how many lines of `settled`; and, after a refill, has_more.
-- ARGV[2] is the new entries, joined by newlines.
-- Replies 'done', 'stale', or 'memory' if there is no room for the entries.
--@include _app
--@include _room

if redis.call('GET', feeder_key) ~= args.token then return reply('stale') end
redis.call('DEL', feeder_key)

local function change_rows(command, rows)
  for i = 1, #rows, 1000 do redis.call(command, rows_key, unpack(rows, i, math.min(i + 999, #rows))) end
end

if args.recorded > 0 then
  local rows = {}
  for _, line in ipairs(redis.call('LRANGE', settled_key, 0, args.recorded - 1)) do
    for row in string.gmatch(line, ' ([^ ]+)') do rows[#rows + 1] = row end
  end
  change_rows('SREM', rows)
  redis.call('LTRIM', settled_key, args.recorded, -1)
end
if args.has_more == nil then return reply('done') end

if ARGV[2] ~= '' then
  if lack_of_memory(#ARGV[2], true) then return reply('memory') end
  local entries, rows = split_lines(ARGV[2]), {}
  for i, entry in ipairs(entries) do rows[i] = row_of(entry) end
  push_entries(entries, 1, #ARGV[2] - #entries + 1)
  require_format(3)
  change_rows('SADD', rows)
end
if args.has_more then
  set_state('feed', 'more')
elseif state.feed == 'reading' then
  clear_state('feed')
end
return reply('done')
