/** The limits of an API like OpenAI's: buckets of requests and of tokens, which refill steadily. */
export function tokenLimits(
  sizes: { requests: number; tokens: number },
  per: number,
  now: () => number,
) {
  const levels = { ...sizes };
  const units = ['requests', 'tokens'] as const;
  let at = now();

  /** Takes a request that costs `tokens` if it fits, and gives the status and headers of its answer. */
  return (tokens: number): { status: number; headers: Record<string, string> } => {
    const cost = { requests: 1, tokens };
    const elapsed = now() - at;
    at += elapsed;
    for (const unit of units)
      levels[unit] = Math.min(sizes[unit], levels[unit] + (elapsed * sizes[unit]) / per);
    const fits = units.every((unit) => levels[unit] >= cost[unit]);
    const headers: Record<string, string> = { 'content-type': 'application/json' };
    for (const unit of units) {
      if (fits) levels[unit] -= cost[unit];
      headers[`x-ratelimit-limit-${unit}`] = `${sizes[unit]}`;
      headers[`x-ratelimit-remaining-${unit}`] = `${Math.floor(levels[unit])}`;
      headers[`x-ratelimit-reset-${unit}`] =
        `${Math.ceil(per * (1 - levels[unit] / sizes[unit]))}ms`;
    }
    return { status: fits ? 200 : 429, headers };
  };
}
