-- Deletes a delivered batch, provided that the caller still holds the claim on its wave. After the
-- wave's last batch, it claims the next wave or schedules the next flush.
--
-- Arguments, besides those of _claiming.lua, _delivery_times.lua and log_attempt in _attempts.lua:
-- - n, id: the batch's number and webhook id.
-- - hold_ms: the time until the rate limit allows another request.
-- - lookahead_ms: a flush that cannot start within this time is left to the recovery sweep.
-- - wanted: whether to claim the next wave: 'none', 'full' (if a full batch waits) or 'any'.
--
-- Replies 'delivered', or 'stale' or 'purged' if the claim was lost. The reply has recovered if the
-- delivery ended an incident. It may also have one of these: go_on if the rest of the wave should
-- be sent, the fields of the next wave, or a ticket.
--@include _claiming
--@include _delivery_times

if args.hold_ms then rate_limit_until(now + args.hold_ms) end
local wave = read_wave()
if not wave or wave.token ~= args.token then return lost_claim_reply() end
local batch = read_batch(args.n)
if not batch or batch.id ~= args.id then -- This is a second copy of the call.
  run_even_if_full()
  -- Write something, because WAIT covers only a connection that has written.
  redis.call('HSET', batch_key, 'token', args.token)
  if wave.after == args.id then return reply('stale', describe_wave(read_batches(wave))) end
  return reply('stale', {go_on = not state.paused and 1})
end

run_even_if_full()
count_delivery_times(wave, batch, record_results(batch, 'delivered'))
remove_batch(wave, batch)
log_attempt(args)
redis.pcall('HINCRBY', stats_key, 'events_delivered', batch.count)
local recovered = state.incident
clear_state('incident')

local waiting = redis.call('LLEN', events_key)
if wave.open == '' and waiting == 0 and not (state.paused or state.feed)
  and state_number('replay') == 0 then
  become_idle()
  return reply('delivered', {recovered = recovered})
end
set_state('bytes', state_number('bytes') - batch.bytes)
forget_failures()
-- While a refused event is being isolated or tested, other events' success does not end the
-- refusal.
if state_number('singles') == 0 and not wave.serial then clear_state('refused_since') end
if state_number('width') >= args.concurrency - 1 then
  clear_state('width')
elseif state.width then
  set_state('width', state_number('width') + 1)
end
if wave.open ~= '' then
  grant_claim()
  return reply('delivered', {recovered = recovered, go_on = not state.paused and 1})
end

if wave.serial then clear_state('refused_since') end
if state.ticket then discard_ticket() end
local max_events, max_size = next_limits()
local is_full = state_number('replay') > 0 or waiting >= max_events
  or undelivered_bytes() + waiting - 1 >= max_size
local fields
if not state.paused and (args.wanted == 'any' or (args.wanted == 'full' and is_full)) then
  fields = claim_next(waiting)
else
  if args.hold_ms and not wave.corrected then wait_for_rate_limit(args.hold_ms) end
  fields = {ticket = schedule(not is_full and args.delay_ms, args.lookahead_ms)}
end
fields.recovered = recovered
return reply('delivered', fields)
