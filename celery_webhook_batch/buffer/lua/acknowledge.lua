-- Deletes a delivered batch, if the caller still owns its wave. After the last, decides what is next.
-- Arguments: those of _claiming and of log_attempt; n and id, the batch's; hold_ms, until the rate
-- limit allows a request; delay_ms, for which a partial batch waits; lookahead_ms; and wanted,
-- which wave the caller will send at once: 'none', 'full' or 'any'.
-- Replies 'delivered', 'stale' or 'purged'; with recovered if that ended an incident; and with
-- go_on if the rest of the wave should be sent, or the next wave, or a ticket.
--@include _claiming

if args.hold_ms then hold_until(now + args.hold_ms) end
local wave = read_wave()
if not wave or wave.token ~= args.token then return lost_claim() end
local batch = read_batch(args.n)
if not batch or batch.id ~= args.id then -- A second copy of this call.
  run_even_if_full()
  redis.call('HSET', batch_key, 'token', args.token) -- WAIT covers only a connection that has written.
  if wave.after == args.id then return reply('stale', describe_wave(read_batches(wave))) end
  return reply('stale', {go_on = not state.paused and 1})
end

run_even_if_full()
settle_rows(batch, 'delivered')
remove_batch(wave, batch)
log_attempt(args)
redis.pcall('HINCRBY', stats_key, 'events_delivered', batch.count)
local recovered = state.incident
clear_state('incident')

local waiting = redis.call('LLEN', events_key)
if wave.open == '' and waiting == 0 and not (state.paused or state.feed) and number('replay') == 0 then
  become_idle()
  return reply('delivered', {recovered = recovered})
end
set_state('bytes', number('bytes') - batch.bytes)
forget_failures()
-- While a refusal is being narrowed down or tested, other events' success does not end it.
if number('singles') == 0 and not wave.serial then clear_state('refused_since') end
if number('width') >= args.concurrency - 1 then
  clear_state('width')
elseif state.width then
  set_state('width', number('width') + 1)
end
if wave.open ~= '' then
  grant()
  return reply('delivered', {recovered = recovered, go_on = not state.paused and 1})
end

if wave.serial then clear_state('refused_since') end
if state.ticket then spend_ticket() end
local most, room = next_limits()
local full = number('replay') > 0 or waiting >= most or waiting_bytes() + waiting - 1 >= room
local fields
if not state.paused and (args.wanted == 'any' or (args.wanted == 'full' and full)) then
  fields = claim_next(waiting)
else
  if args.hold_ms and not wave.corrected then wait_for_rate_limit(args.hold_ms) end
  fields = {ticket = schedule(not full and args.delay_ms, args.lookahead_ms)}
end
fields.recovered = recovered
return reply('delivered', fields)
