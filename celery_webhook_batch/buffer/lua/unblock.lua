-- Skips or splits the stuck batch. If an attempt is in flight, that happens when it fails.
-- Arguments: request, which is 'skip' or 'split'.
-- Replies 'done' or 'deferred' with id, events, maybe_accepted, ticket and paused; or 'not_stuck'.
--@include _batch

local batch = read_batch()
if not batch or number('failures') == 0 then return reply('not_stuck') end

run_even_if_full()
if state.paused == 'exhausted' then clear_state('paused') end -- Its cause is being removed.
local result = 'deferred'
if is_in_flight(batch) then
  redis.call('HSET', batch_key, 'request', args.request)
else
  result = 'done'
  batch.unsure = batch.unsure or (batch.token and 1) -- An abandoned attempt may have arrived.
  skip_or_split(args.request, batch)
  spend_ticket()
end
return reply(result, {id = batch.id, events = batch.count, maybe_accepted = batch.unsure,
  ticket = schedule(), paused = state.paused})
