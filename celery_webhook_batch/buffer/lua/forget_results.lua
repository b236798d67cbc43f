-- Deletes delivery results from Redis, once they have been written back to the database.
--
-- Arguments: rows, the deliveries as `<event id>.<generation>`, joined by spaces.
--
-- Replies 'done'.
--@include _app

local is_recorded = {}
for ref in string.gmatch(args.rows, '[^ ]+') do is_recorded[ref] = true end

local lines = redis.call('LRANGE', settled_key, 0, -1)
redis.call('DEL', settled_key)
for _, line in ipairs(lines) do
  local kept, recorded = {string.match(line, '^[^ ]+')}, {}
  for ref in string.gmatch(line, ' ([^ ]+)') do
    table.insert(is_recorded[ref] and recorded or kept, ref)
  end
  for i = 1, #recorded, 1000 do
    redis.call('SREM', rows_key, unpack(recorded, i, math.min(i + 999, #recorded)))
  end
  if #kept > 1 then redis.call('RPUSH', settled_key, table.concat(kept, ' ')) end
end
return reply('done')
