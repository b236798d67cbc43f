-- Deletes a delivered batch, if the caller still owns it, and decides what comes next.
-- Arguments: those of _claiming and of log_attempt; id, the batch's; delay_ms, for which a partial
-- batch waits; and wanted, which batch the caller will send at once: 'none', 'full' or 'any'.
-- Replies 'delivered', 'stale' or 'purged', with the next batch, or a ticket, or neither.
--@include _claiming

local batch = read_batch()
if not batch or batch.token ~= args.token then return reply(lost_claim()) end
if batch.id ~= args.id then
  -- A second copy of this call. The first claimed the batch that is here now.
  return reply('stale', args.wanted ~= 'none' and describe_batch())
end

redis.call('DEL', batch_key)
log_attempt(args)
redis.pcall('HINCRBY', stats_key, 'events_delivered', batch.count)

local waiting = redis.call('LLEN', events_key)
if waiting == 0 and not state.paused and number('replay') == 0 then
  become_idle()
  return reply('delivered')
end
set_state('bytes', number('bytes') - batch.bytes)
forget_failures()
spend_ticket()

local most, room = next_limits()
local full = number('replay') > 0 or waiting >= most or waiting_bytes() + waiting - 1 >= room
if not state.paused and (args.wanted == 'any' or (args.wanted == 'full' and full)) then
  return reply('delivered', claim_next())
end
return reply('delivered', {ticket = schedule(not full and args.delay_ms)})
