import { type Script, script } from '../redis/script.ts';

/** What `TAKE` gives a caller that is to have the lock next. */
export const NEXT = -1;

/** How long the place of next holder outlasts its caller's latest try, in milliseconds. */
const PLACE_TTL = 500;

/**
 * Keys: the lock, the next holder, the fence. Arguments: the owner (a 36-character id, a colon and
 * the try's number), the ttl, and how long it has waited if it wants to be next. Gives the fencing
 * token, `NEXT`, or 0 if the lock is taken or is kept for another.
 *
 * A call takes over from its own earlier try, whose reply was lost, and never from a later one.
 * The token follows the server's clock so that it still rises once the fence has been lost.
 */
export const TAKE: Script = /* @__PURE__ */ script(`
local owner, id = ARGV[1], ARGV[1]:sub(1, 37)
local holder, place = unpack(redis.call('MGET', KEYS[1], KEYS[2]))
local isNext = place and place:sub(1, 37) == id
local isFree = not holder and (isNext or not place)
local isOwn = holder and holder:sub(1, 37) == id and tonumber(holder:sub(38)) <= tonumber(owner:sub(38))
if ARGV[3] and not (isFree or isOwn) then
  if not isNext then
    local time = redis.call('TIME')
    local since = time[1] * 1000 + math.floor(time[2] / 1000) - ARGV[3]
    if place and tonumber(place:sub(38)) <= since then return 0 end
    place = id .. string.format('%.0f', since)
  end
  redis.call('SET', KEYS[2], place, 'PX', ${PLACE_TTL})
  return ${NEXT}
end
if isNext then redis.call('DEL', KEYS[2]) end
if not (isFree or isOwn) then return 0 end
if not redis.call('SET', KEYS[1], owner, 'PX', ARGV[2], isOwn and 'XX' or 'NX') then
  return redis.error_reply('WRONGTYPE The key of the lock holds something else')
end
local time = redis.call('TIME')
local now = time[1] .. ('00000' .. time[2]):sub(-6)
local last = redis.call('GETSET', KEYS[3], now)
if not last or tonumber(last) < tonumber(now) then return tonumber(now) end
redis.call('SET', KEYS[3], last)
return redis.call('INCR', KEYS[3])`);

/** Key: the lock. Arguments: the owner, the ttl. Gives 1 if the lock is the owner's. */
export const RENEW: Script = /* @__PURE__ */ script(`
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
return redis.call('PEXPIRE', KEYS[1], ARGV[2])`);

/** Key: the lock. Argument: the owner. Gives 1 if the lock was the owner's. */
export const RELEASE: Script = /* @__PURE__ */ script(`
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
return redis.call('DEL', KEYS[1])`);

/** Key: the next holder. Argument: the owner. Gives up that place if it is the owner's. */
export const LEAVE: Script = /* @__PURE__ */ script(`
local place = redis.call('GET', KEYS[1])
if place and place:sub(1, 37) == ARGV[1]:sub(1, 37) then redis.call('DEL', KEYS[1]) end`);
