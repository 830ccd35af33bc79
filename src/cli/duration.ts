const UNITS = { d: 86_400_000, h: 3_600_000, m: 60_000, s: 1000, ms: 1 };

/** An optional amount of each unit, largest first. */
const DURATION = new RegExp(
  `^${Object.keys(UNITS)
    .map((unit) => `(?:(\\d+(?:\\.\\d+)?|\\.\\d+)${unit})?`)
    .join('')}$`,
);

/** The milliseconds in `250ms`, `1.5s` or `1h30m`; `undefined` for anything else. */
export function parseDuration(text: string): number | undefined {
  if (text === '0') return 0;
  const amounts = text && DURATION.exec(text)?.slice(1);
  if (!amounts) return undefined;
  const sum = Object.values(UNITS).reduce(
    (ms, unit, at) => ms + unit * Number(amounts[at] ?? 0),
    0,
  );
  // In binary, 1.1 × 1000 is not quite 1100.
  return sum <= Number.MAX_SAFE_INTEGER ? Number(sum.toPrecision(15)) : undefined;
}

/** A duration rounded for people to read, in a form that `parseDuration` accepts. */
export function formatDuration(ms: number): string {
  const rounded = Number(ms.toPrecision(3));
  if (rounded < UNITS.s) return `${Number(rounded.toFixed(2))}ms`;
  if (rounded < UNITS.m) return `${rounded / UNITS.s}s`;
  let text = '';
  let rest = Math.round(ms / UNITS.s) * UNITS.s;
  for (const [name, unit] of Object.entries(UNITS)) {
    if (rest >= unit) text += `${Math.floor(rest / unit)}${name}`;
    rest %= unit;
  }
  return text;
}
