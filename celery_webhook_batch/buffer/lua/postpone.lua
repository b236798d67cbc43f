-- Puts an app off after a failure on our side, such as a resolver's database being down.
-- That is no attempt: it is not logged, and the time does not count toward retry_for.
-- Arguments: token, if the caller holds the claim, or else its ticket if it has one; reason;
-- first_wait_ms, which doubles each time up to longest_wait_ms; lookahead_ms.
-- Replies 'postponed' with wait_ms and perhaps a ticket, or 'nothing'.
--@include _batch

local batch = read_batch()
if args.token then
  if not batch or batch.token ~= args.token then return reply('nothing') end
elseif state.paused or not has_work() or (args.ticket and args.ticket ~= state.ticket)
  or is_in_flight(batch) then
  return reply('nothing')
end

run_even_if_full()
local wait_ms = math.min(args.first_wait_ms * 2 ^ number('setbacks'), args.longest_wait_ms)
set_state('setback', args.reason, 'setbacks', math.min(number('setbacks') + 1, 30))
if state.failing_since then set_state('failing_since', number('failing_since') + wait_ms) end
if args.token then
  redis.call('HDEL', batch_key, 'token')
  redis.call('HSET', batch_key, 'due', now + wait_ms)
end
spend_ticket()
if state.paused or (batch and not args.token and batch.due > now + wait_ms) then
  return reply('postponed', {ticket = schedule(0, args.lookahead_ms), wait_ms = wait_ms})
end
return reply('postponed', {ticket = announce(now + wait_ms), wait_ms = wait_ms})
