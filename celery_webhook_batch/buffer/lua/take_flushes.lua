-- Takes scheduled flushes from a Celery queue's due list, under the lease that a flush message
-- grants. due_lists.py describes the keys.
--
-- KEYS: the list and its lease.
-- Arguments:
-- - token: identifies the caller's lease.
-- - lease_ms: how long a lease lasts, and how long a message counts as on its way.
-- - most: the most flushes to take.
-- - parts: if set, take at least one of this many equal parts of the list, even if that is more.
-- - is_first: begin the lease.
-- - is_last: end the lease. It also ends once the caller has taken all that it may.
--
-- Replies 'taken' with flushes; with has_ended if the lease is over; and with next_flush if the
-- caller must publish a message with that flush, since more are listed and nobody holds a lease.
--@include _args
local list_key, lease_key = unpack(KEYS)

if args.is_first then
  redis.call('DEL', lease_key) -- A full Redis runs a script whose first write is a deletion.
  redis.call('SET', lease_key, args.token, 'PX', args.lease_ms)
end
local most = args.most
if args.parts then most = math.max(most, math.ceil(redis.call('LLEN', list_key) / args.parts)) end
local flushes = most > 0 and redis.call('LPOP', list_key, most) or {}
if #flushes < most and not args.is_last then return reply('taken', {flushes = flushes}) end

-- If another process has begun a lease since, that process sees to the rest of the list.
local next_flush = false
if (redis.call('GET', lease_key) or args.token) == args.token then
  redis.call('DEL', lease_key)
  next_flush = redis.call('LPOP', list_key)
  if next_flush then redis.call('SET', lease_key, 'message', 'PX', args.lease_ms) end
end
return reply('taken', {flushes = flushes, has_ended = 1, next_flush = next_flush})
