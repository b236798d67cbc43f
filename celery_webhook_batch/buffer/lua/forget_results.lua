-- Takes rows out of the window, once the event log knows what became of them.
-- Arguments: rows, joined by spaces.
--@include _app

local is_recorded = {}
for row in string.gmatch(args.rows, '[^ ]+') do is_recorded[row] = true end

local lines = redis.call('LRANGE', settled_key, 0, -1)
redis.call('DEL', settled_key)
for _, line in ipairs(lines) do
  local left, gone = {string.match(line, '^[^ ]+')}, {}
  for row in string.gmatch(line, ' ([^ ]+)') do table.insert(is_recorded[row] and gone or left, row) end
  for i = 1, #gone, 1000 do redis.call('SREM', rows_key, unpack(gone, i, math.min(i + 999, #gone))) end
  if #left > 1 then redis.call('RPUSH', settled_key, table.concat(left, ' ')) end
end
return reply('done')
