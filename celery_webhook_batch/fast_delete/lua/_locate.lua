-- Shared by scan.lua and remove.lua: finds entries in the list KEYS[1], which others keep changing.
--
-- Celery pushes new tasks to the list's head, and workers pop from its tail. A position counts from
-- the tail, where the next task to run is 1, so new tasks do not change an entry's position.
local list = KEYS[1]
local length = redis.call('LLEN', list)

-- Converts a position to a list index. It counts from the nearer end, since Redis walks to it.
local function index(position)
  return position > length / 2 and length - position or -position
end

-- Returns the entries from position `top` down to position `bottom`.
local function range(top, bottom)
  return redis.call('LRANGE', list, index(top), index(bottom))
end

local function is_at(position, entry)
  return position >= 1 and position <= length and redis.call('LINDEX', list, index(position)) == entry
end

-- Returns an entry's position now, given its earlier position and the list's length at that time.
-- Returns nil if the entry is gone.
local function locate(entry, position, old_length)
  if is_at(position, entry) then return position end
  local after_pops = position + length - old_length
  if after_pops ~= position and is_at(after_pops, entry) then return after_pops end
  -- Only tasks that workers put back move an entry away from the tail, so a search from the tail
  -- stops a little beyond the old position.
  local found = position > length / 2 and redis.call('LPOS', list, entry, 'RANK', 1)
    or position <= length / 2
    and redis.call('LPOS', list, entry, 'RANK', -1, 'MAXLEN', math.max(position, 0) + 20000)
  return found and length - found or nil
end
