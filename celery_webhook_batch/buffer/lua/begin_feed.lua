-- Starts an exchange with the event log. Of several at once, only the last to start can finish:
-- the others may have read rows that have been delivered since.
-- Arguments: token; refill, if the caller would add rows.
-- Replies 'nothing'; or 'begun' with settled, and with rows and bytes if the log may have more.
--@include _app

local wants_rows = args.refill and state.feed
local settled = redis.call('LRANGE', settled_key, 0, -1)
if #settled == 0 and not wants_rows then return reply('nothing') end

run_even_if_full()
redis.call('SET', feeder_key, args.token, 'EX', 600)
if not wants_rows then return reply('begun', {settled = settled}) end
set_state('feed', 'reading') -- Unless a poke changes this, the caller's reading is complete.
return reply('begun', {settled = settled, rows = redis.call('SMEMBERS', rows_key),
  bytes = number('bytes') - number('dead_bytes'), pace = redis.call('GET', pace_key),
  failures = state.failures})
