-- The start of every script about one app.
-- Arguments: app_id, lock_ms.
--@include _args
local app_id, lock_ms = args.app_id, args.lock_ms
--@include _state
--@include _entries
--@include _schedule
