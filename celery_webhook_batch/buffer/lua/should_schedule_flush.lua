-- Takes the lock if the app has an abandoned claim, a retry that is due, or unclaimed events.
-- Returns a ticket or nothing.
--@include _common

run_even_if_full()
return schedule()
