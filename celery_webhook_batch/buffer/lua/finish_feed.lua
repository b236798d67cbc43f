-- Ends an exchange with the event log: forgets what the log was told, and appends what it gave.
-- Arguments: token; recorded, how many lines of `settled`; and, after a refill, left: 'more' if
-- the log has further rows, 'new' if it should be asked again soon, or 'none'.
-- ARGV[2] is the new entries, joined by newlines.
-- Replies 'done', 'stale', or 'memory' if there is no room for the entries.
--@include _app
--@include _room

if redis.call('GET', feeder_key) ~= args.token then return reply('stale') end
redis.call('DEL', feeder_key)

local function change_rows(command, rows)
  for i = 1, #rows, 1000 do redis.call(command, rows_key, unpack(rows, i, math.min(i + 999, #rows))) end
end

local function matches(text, pattern)
  local found = {}
  for one in string.gmatch(text, pattern) do found[#found + 1] = one end
  return found
end

if args.recorded > 0 then
  local lines = redis.call('LRANGE', settled_key, 0, args.recorded - 1)
  change_rows('SREM', matches(table.concat(lines, ' '), '%d+%.%d+'))
  redis.call('LTRIM', settled_key, args.recorded, -1)
end
if not args.left then return reply('done') end

if ARGV[2] ~= '' then
  if lack_of_memory(#ARGV[2], true) then return reply('memory') end
  local entries, rows = split_lines(ARGV[2]), {}
  for i, entry in ipairs(entries) do rows[i] = row_of(entry) end
  push_entries(entries, 1, #ARGV[2] - #entries + 1)
  require_format_2()
  change_rows('SADD', rows)
end
if args.left == 'more' or (args.left == 'new' and state.feed) then
  set_state('feed', args.left)
elseif state.feed == 'reading' then
  clear_state('feed')
end
return reply('done')
