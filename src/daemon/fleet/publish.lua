-- Stores each record that is newer than the server's, and announces it in the stream.
-- KEYS: meta, bans, forget, changes. ARGV: a fresh epoch, now, then entry, stamp, forget time, JSON.
local meta, bans, forget, changes = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
if redis.call('HSETNX', meta, 'epoch', ARGV[1]) == 1 then
  redis.call('DEL', changes)
end
for _, entry in ipairs(redis.call('ZRANGEBYSCORE', forget, 0, ARGV[2], 'LIMIT', 0, 1000)) do
  redis.call('HDEL', bans, entry)
  redis.call('ZREM', forget, entry)
end
for at = 3, #ARGV, 4 do
  local entry, stamp, forget_at, json = ARGV[at], tonumber(ARGV[at + 1]), ARGV[at + 2], ARGV[at + 3]
  local sound, old = pcall(function() return tonumber(cjson.decode(redis.call('HGET', bans, entry)).stamp) end)
  -- A stamp more than a day ahead is one that no sensor accepts.
  if not (sound and old) or old < stamp or old > (tonumber(ARGV[2]) + 86400) * 1e6 then
    redis.call('HSET', bans, entry, json)
    if forget_at == '' then redis.call('ZREM', forget, entry) else redis.call('ZADD', forget, forget_at, entry) end
    local serial = redis.call('HINCRBY', meta, 'serial', 1)
    redis.call('XADD', changes, 'MAXLEN', '~', 10000, string.format('%d-0', serial), 'record', json)
  end
end
