-- The start of every script about one endpoint. It loads the arguments, the keys and the endpoint's
-- state, and defines the functions that schedule a flush.
--
-- Arguments: app_id, and lock_ms, the debounce lock's timeout. scripts.py adds both to every call.
--@include _args
local app_id, lock_ms = args.app_id, args.lock_ms
--@include _state
--@include _entries
--@include _schedule
