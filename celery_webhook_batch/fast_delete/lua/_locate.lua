-- A position counts from the tail, where the next task to run is 1, so new tasks do not move it.
local list = KEYS[1]
local length = redis.call('LLEN', list)

-- A list index from the nearer end, since Redis walks to it.
local function index(position)
  return position > length / 2 and length - position or -position
end

local function range(top, bottom)
  return redis.call('LRANGE', list, index(top), index(bottom))
end

local function is_at(position, entry)
  return position >= 1 and position <= length and redis.call('LINDEX', list, index(position)) == entry
end

-- Where an entry is now, given where it was and how long the list was then; nil if it is gone.
local function locate(entry, position, old_length)
  if is_at(position, entry) then return position end
  local after_pops = position + length - old_length
  if after_pops ~= position and is_at(after_pops, entry) then return after_pops end
  -- Only tasks that are put back move an entry away from the tail, so look little further.
  local found = position > length / 2 and redis.call('LPOS', list, entry, 'RANK', 1)
    or position <= length / 2
    and redis.call('LPOS', list, entry, 'RANK', -1, 'MAXLEN', math.max(position, 0) + 20000)
  return found and length - found or nil
end
