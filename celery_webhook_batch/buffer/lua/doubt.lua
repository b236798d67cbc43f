-- Marks as in doubt up to 500 records of prepared events that nobody confirmed or cancelled in
-- time.
--
-- Replies 'doubted' with names, the names of those records.
--@include _app
--@include _prepared

run_even_if_full()
local names = redis.call('ZRANGEBYSCORE', prepared_at_key, 0, now, 'LIMIT', 0, 500)
for _, name in ipairs(names) do
  redis.call('ZINCRBY', prepared_at_key, -DOUBT, name)
  redis.call('HINCRBY', prepared_key, '#', prepared_event_count(name))
end
index_prepared()
return reply('doubted', {names = names})
