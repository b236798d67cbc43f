-- Adds a delivered batch's events to the histogram of the time from publishing to delivery.
--
-- Arguments: time_bounds_ms, the upper bounds of the histogram's buckets.

-- `refs` lists the batch's deliveries from the event log, whose ids start with the time of their
-- publication. Any other event counts from the arrival of the wave's oldest event. An event that is
-- being sent again is left out, since its time says nothing about how quick delivery is.
local function count_delivery_times(wave, batch, refs)
  local bounds, counts, total_ms = args.time_bounds_ms, {}, 0
  local function count(made_at, events)
    local waited_ms, bucket = math.max(now - made_at, 0), 1
    while bounds[bucket] and waited_ms > bounds[bucket] do bucket = bucket + 1 end
    counts[bucket], total_ms = (counts[bucket] or 0) + events, total_ms + waited_ms * events
  end

  if batch.role == 'replay' then return end
  for _, ref in ipairs(refs) do
    local published_at = string.sub(ref, -2) == '.0' and tonumber(string.sub(ref, 5, 16), 16)
    -- The ids that releases before 0.3.0 made are random, and so nearly always in the future.
    if published_at and published_at < now + 3600000 then count(published_at, 1) end
  end
  if batch.count > #refs then count(tonumber(wave.oldest) or now, batch.count - #refs) end
  for bucket, events in pairs(counts) do
    redis.pcall('HINCRBY', stats_key, 'delivery_time:' .. (bounds[bucket] or 'more'), events)
  end
  redis.pcall('HINCRBY', stats_key, 'delivery_time_ms', string.format('%.0f', total_ms))
end
