import { type Script, script } from '../redis/script.ts';

/**
 * Keys: the lock, the fence. Arguments: the owner (a 36-character id, a colon and the try's
 * number), the ttl. Gives the fencing token, or 0 if the lock is taken.
 *
 * A call takes over from its own earlier try, whose reply was lost, and never from a later one.
 * The token follows the server's clock so that it still rises once the fence has been lost.
 */
export const TAKE: Script = /* @__PURE__ */ script(`
local owner = ARGV[1]
if not redis.call('SET', KEYS[1], owner, 'NX', 'PX', ARGV[2]) then
  local holder = redis.call('GET', KEYS[1])
  if holder:sub(1, 37) ~= owner:sub(1, 37) or tonumber(holder:sub(38)) > tonumber(owner:sub(38)) then
    return 0
  end
  redis.call('SET', KEYS[1], owner, 'PX', ARGV[2])
end
local time = redis.call('TIME')
local now = time[1] .. ('00000' .. time[2]):sub(-6)
local last = redis.call('GETSET', KEYS[2], now)
if not last or tonumber(last) < tonumber(now) then return tonumber(now) end
redis.call('SET', KEYS[2], last)
return redis.call('INCR', KEYS[2])`);

/** Key: the lock. Arguments: the owner, the ttl. Gives 1 if the lock is the owner's. */
export const RENEW: Script = /* @__PURE__ */ script(`
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
return redis.call('PEXPIRE', KEYS[1], ARGV[2])`);

/** Key: the lock. Argument: the owner. Gives 1 if the lock was the owner's. */
export const RELEASE: Script = /* @__PURE__ */ script(`
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
return redis.call('DEL', KEYS[1])`);
