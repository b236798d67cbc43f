-- Settles a failed attempt as policy.py decided, if the caller still owns the batch.
-- Arguments: those of log_attempt; token; id, the batch's; error; lookahead_ms; and the fields of a Decision.
-- Replies with what became of the batch: 'retry', 'split', 'skip', 'gone', 'exhausted', 'stale' or
-- 'purged'; and with a ticket if the caller must see to the next flush.
--@include _batch

-- Few enough that an app soon regains full batches, should the 413s have been a passing fault.
local CAPPED_BATCHES = 50

local batch = read_batch()
if not batch or batch.token ~= args.token or batch.id ~= args.id then return reply(lost_claim()) end

local due = now + args.wait_ms
redis.call('HDEL', batch_key, 'token', 'unsure')
redis.call('HSET', batch_key, 'due', due)
if args.maybe_accepted then redis.call('HSET', batch_key, 'unsure', 1) end
count_failure(args.error)
log_attempt(args)
spend_ticket()
if args.end_size_cap then clear_state('capped') end

-- Judged here, since an operator's resume may have restarted the time during the attempt.
local action = args.action
if args.give_up and now - number('failing_since') >= args.give_up_after_ms then
  action = args.give_up
end

if batch.request then
  action = batch.request
  skip_or_split(action, batch)
elseif action == 'split' then
  put_back(batch)
  set_state('cap', math.floor((batch.bytes + batch.count) / 2), 'capped', CAPPED_BATCHES)
  forget_failures()
elseif action == 'skip' then
  bury(batch)
elseif state.paused then
  action = 'retry' -- The pause that is there keeps its reason.
elseif action ~= 'retry' then
  set_state('paused', action)
end
return reply(action, {ticket = schedule(0, args.lookahead_ms)})
