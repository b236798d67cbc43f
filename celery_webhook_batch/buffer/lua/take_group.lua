-- Reads and deletes a list of endpoints that share one flush message, so that no more can join it.
--
-- KEYS: the list.
--
-- Replies 'group' with members, each of which is `<ticket> <app id>`.
local members = redis.call('LRANGE', KEYS[1], 0, -1)
redis.call('DEL', KEYS[1])
return {'group', 'members', members}
