-- Deletes a delivered batch, if the caller still owns it, and decides what comes next.
-- ARGV 8: the batch's id.  9 to 11: the attempt's duration (ms), its bucket, its log entry.
-- ARGV 12: which batch the caller will send at once: 'none', 'full' or 'any'.
-- ARGV 13: how long a partial batch waits (ms).
-- Returns {owned, next}, where next is a batch, {ticket, wait} or nothing.
--@include _claiming

local id, duration_ms, bucket, entry = ARGV[8], ARGV[9], ARGV[10], ARGV[11]
local wanted, delay_ms = ARGV[12], tonumber(ARGV[13])

local B = current()
if not B or B.token ~= token then return {0} end
if B.id ~= id then
  -- A second copy of this call. The first claimed the batch that is here now.
  return {0, wanted ~= 'none' and describe()}
end

redis.call('DEL', batch)
record('delivered', duration_ms, bucket, entry)
redis.pcall('HINCRBY', stats, 'events_delivered', B.count)

local waiting = redis.call('LLEN', events)
if waiting == 0 and not S.paused and num('replay') == 0 then
  rest()
  return {1}
end
put('bytes', num('bytes') - B.bytes)
forget_failures()
spend_ticket()

local most, room = limits()
local full = num('replay') > 0 or waiting >= most or waiting_bytes() + waiting - 1 >= room
if not S.paused and (wanted == 'any' or (wanted == 'full' and full)) then
  return {1, claim_next()}
end
local ticket = schedule()
return {1, ticket and {ticket, full and 0 or delay_ms}}
