-- Stops deliveries. An attempt in flight still settles.
-- Returns 'done' or 'paused'.
--@include _common

if S.paused then return {'paused'} end
run_even_if_full()
spend_ticket()
put('paused', 'operator')
schedule()
return {'done'}
