-- Takes the apps that share a flush message. No more can join after this.
-- KEYS: the group.
-- Replies 'group' with members.
local members = redis.call('LRANGE', KEYS[1], 0, -1)
redis.call('DEL', KEYS[1])
return {'group', 'members', members}
