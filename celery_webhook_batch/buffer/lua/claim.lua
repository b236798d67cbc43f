-- Claims the app's one batch: a retry that is due, an abandoned claim, or a new one.
-- ARGV 8: the message's ticket or ''.  ARGV 9: how long to put off a slow app (ms; 0: do not).
-- Returns a batch, {ticket, wait} if the caller must come back later, or nothing.
--@include _claiming

local ticket, postpone_ms = ARGV[8], tonumber(ARGV[9])

local B = current()
if B and B.token == token then return describe() end -- The first reply was lost.
if ticket ~= '' and ticket ~= S.ticket then return false end
if S.paused then return false end

run_even_if_full()
if B and B.due > now then
  if B.token or ticket == '' then return false end
  return wait_until(B.due) -- The message is early, or the wait is longer than one countdown.
end
if postpone_ms > 0 and ticket ~= '' and was_slow() then return wait_until(now + postpone_ms) end
spend_ticket()

if B and B.token then
  local reason = 'the worker was lost or too slow, and its claim ran out'
  B.unsure = true
  redis.call('HSET', batch, 'unsure', 1)
  put('failures', num('failures') + 1, 'failing_since', S.failing_since or now, 'error', reason)
  record('abandoned', 0, false, cjson.encode({B.id, B.count, cjson.null, reason, ''}))
  if B.request then
    carry_out(B.request, B)
    B = false
  end
end

-- A batch that no receiver can have accepted follows a corrected endpoint.
if B and form ~= 'unknown' then
  local too_large = B.count > 1 and (B.count > max_events or B.bytes + B.count - 1 > max_size)
  if B.form == 'unknown' or (not B.unsure and (B.form ~= form or too_large)) then
    put_back(B)
    B = false
  end
end
if B then return grant() end
return claim_next()
