import { type Script, script } from './script.ts';

/** The longest that a member in use goes without reporting, in milliseconds. */
export const HEARTBEAT = 1000;

/** How long a grant may be used, and a place in the line is kept, in milliseconds. */
export const LEASE = 2000;

/** A member that has been silent for this many milliseconds is no longer counted. */
export const ABSENCE = 5000;

/** What a member tells Redis. */
export interface Report {
  member: string;
  /** Rises with each report, since a driver may send one twice or late. */
  serial: number;
  /** From its last answer. If Redis has another, it has lost what it was told. */
  epoch: number | undefined;
  /** Milliseconds since its latest attempt started. */
  age: number;
  /** What is left of a wait that the dependency has asked of it, in milliseconds. */
  refusal: number;
  /** Whether it has calls waiting. */
  asks: boolean;
  limits: {
    id: string;
    limit: number;
    per: number;
    /** Spent since the last report that was answered, and in all of the last `per`. */
    spent: number;
    used: number;
    /** The cost of its first waiting call, and of all that it would like to start. */
    least: number;
    most: number;
  }[];
}

export interface Answer {
  epoch: number;
  /** How many members there are, and how many of them sort before this one. */
  members: number;
  rank: number;
  /** 0 if what it asked for is granted, or else the milliseconds until it should ask again. */
  wait: number;
  /** Another member's refusal: when it ends by the server's clock, and the milliseconds until then. */
  refusal?: { ends: number; left: number };
  /** For each limit: the grant, what all members have used, and the age of the latest of that. */
  limits: { grant: number; used: number; age: number }[];
}

/**
 * Keys: the members, then the log of each limit. Argument: a `Report`. Gives an `Answer`.
 *
 * A grant counts as used until its member's next report says what really started, and when. Room is
 * left for the members that have waited longer, so nobody has to be woken in order.
 */
export const REPORT: Script = /* @__PURE__ */ script(`
local report = cjson.decode(ARGV[1])
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local field = 'member:' .. report.member

local function keep(key, duration)
  if redis.call('PTTL', key) < duration then
    redis.call('PEXPIRE', key, math.min(math.ceil(duration), 1e13))
  end
end

local function parse(entry)
  if not entry then return nil end
  local at, amount, total = entry:match('(%S+) (%S+) (%S+)')
  return { at = tonumber(at), amount = tonumber(amount), total = tonumber(total) }
end

local function append(log, per, amount)
  local at, total = now + 1 - report.age, amount
  local last = parse(redis.call('LINDEX', log, -1))
  if last then
    at, total = math.max(at, last.at), last.total + amount
    local slice = redis.call('LLEN', log) < 1024 and 1 or per / 1024
    if math.floor(at / slice) == math.floor(last.at / slice) then
      amount = amount + last.amount
      redis.call('RPOP', log)
    end
  end
  redis.call('RPUSH', log, string.format('%.17g %.17g %.17g', at, amount, total))
  keep(log, per + 2)
end

-- What the log holds of the last span, and the age of its latest entry.
local function usage(log, per)
  local first = parse(redis.call('LINDEX', log, 0))
  while first and first.at + per <= now do
    redis.call('LPOP', log)
    first = parse(redis.call('LINDEX', log, 0))
  end
  if not first then return 0, 0 end
  local last = parse(redis.call('LINDEX', log, -1))
  return last.total - first.total + first.amount, now - last.at
end

local function timeToFree(log, per, amount)
  local entry
  for _, text in ipairs(redis.call('LRANGE', log, 0, 127)) do
    entry = parse(text)
    amount = amount - entry.amount
    if amount <= 0 then break end
  end
  return entry.at + per - now
end

local answer = { members = 1, rank = 0, wait = 0, limits = {} }
local others, before, refusal, lastPlace = {}, {}, { ends = now }, 0
redis.call('HSETNX', KEYS[1], 'epoch', now)
keep(KEYS[1], ${ABSENCE})
local fields = redis.call('HGETALL', KEYS[1])
for i = 1, #fields, 2 do
  local name, value = fields[i], cjson.decode(fields[i + 1])
  if name == 'epoch' then answer.epoch = value
  elseif name == 'refusal' then refusal = value
  elseif name == field then before = value
  elseif name:sub(1, 7) == 'member:' then
    if value.ends <= now then redis.call('HDEL', KEYS[1], name) else others[#others + 1] = value end
    if now < value.at + ${ABSENCE} then
      answer.members = answer.members + 1
      if name < field then answer.rank = answer.rank + 1 end
    end
    if now >= value.at + ${LEASE} then value.place = nil end
    lastPlace = math.max(lastPlace, value.place or 0)
  end
end
if (before.serial or 0) > report.serial then return '{}' end

if report.refusal > 0 and now + report.refusal > refusal.ends then
  refusal = { ends = now + report.refusal, member = report.member }
  redis.call('HSET', KEYS[1], 'refusal', cjson.encode(refusal))
  keep(KEYS[1], report.refusal)
end
if refusal.ends > now and refusal.member ~= report.member then
  answer.refusal = { ends = refusal.ends, left = refusal.ends - now }
end

local place = before.place and now < before.at + ${LEASE} and before.place or lastPlace + 1
local grants, wants, longest = {}, {}, 0
for i, limit in ipairs(report.limits) do
  local log, id, per = KEYS[i + 1], limit.id, limit.per
  local spent = report.epoch == answer.epoch and limit.spent or limit.used
  if spent > 0 and before.serial ~= report.serial then append(log, per, spent) end
  local used, age = usage(log, per)
  local granted, ahead = 0, 0
  for _, other in ipairs(others) do
    if other.grants and now < other.at + ${LEASE} + per then
      granted = granted + (other.grants[id] or 0)
    end
    if other.place and other.place < place then ahead = ahead + (other.wants[id] or 0) end
  end
  local room = limit.limit - used - granted - ahead
  if limit.least > math.max(room, 0) then
    -- What has not started yet takes a whole span to pass, though a grant may be given back.
    local wait = granted > 0 and per / 2 or per
    if limit.least - room <= used then wait = timeToFree(log, per, limit.least - room) end
    answer.wait = math.max(answer.wait, wait, 1)
  end
  grants[id], wants[id] = math.max(math.min(room, limit.most), 0), limit.most
  answer.limits[i] = { grant = grants[id], used = used + granted, age = granted > 0 and 0 or age }
  longest = math.max(longest, per)
end

local member = { serial = report.serial, at = now, ends = now + ${ABSENCE} }
if answer.wait > 0 then
  member.place, member.wants = place, wants
elseif report.asks and longest > 0 then
  member.grants, member.ends = grants, math.max(member.ends, now + ${LEASE} + longest)
end
redis.call('HSET', KEYS[1], field, cjson.encode(member))
keep(KEYS[1], longest + ${ABSENCE})
return cjson.encode(answer)`);
