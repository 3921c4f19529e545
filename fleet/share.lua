-- One member's heartbeat for one endpoint. It returns the member's rate, the
-- number of members, and the class and remaining milliseconds of a cooldown.
local members, cooldown = KEYS[1], KEYS[2]
local me, limit, want, life = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local class, wait = ARGV[5], tonumber(ARGV[6])

if wait < 0 then
  redis.call('DEL', cooldown)
elseif wait > 0 and wait > redis.call('PTTL', cooldown) then
  redis.call('SET', cooldown, class, 'PX', wait)
end

local rate, wants = 0, { want }
if limit > 0 then
  local clock = redis.call('TIME')
  local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
  local held, all = 0, redis.call('HGETALL', members)
  for i = 1, #all, 2 do
    local their_want, their_rate, seen = string.match(all[i + 1], '(%S+) (%S+) (%S+)')
    if now - tonumber(seen) > life then
      redis.call('HDEL', members, all[i])
    elseif all[i] ~= me then
      wants[#wants + 1] = tonumber(their_want)
      held = held + tonumber(their_rate)
    end
  end

  -- Those who want little get it, and the rest share what is left evenly.
  table.sort(wants)
  local left = limit
  for i, w in ipairs(wants) do
    local part = math.min(w, left / (#wants - i + 1))
    left = left - part
    if w == want then
      rate = part
    end
  end
  -- Only what the others have given up can be taken, so the sum never passes the limit.
  rate = math.max(math.min(rate + left / #wants, limit - held), 0)
  redis.call('HSET', members, me, string.format('%.4f %.4f %.0f', want, rate, now))
  redis.call('PEXPIRE', members, life)
end

return { string.format('%.4f', rate), tostring(#wants), redis.call('GET', cooldown) or '', tostring(redis.call('PTTL', cooldown)) }
