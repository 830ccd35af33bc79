import type { Latency } from './scenario.ts';

export const DEFAULT_LATENCY = 20;

export function drawLatency(latency: Latency, random: () => number): number {
  if (typeof latency === 'number') return latency;
  if ('min' in latency) return latency.min * (latency.max / latency.min) ** random();
  const normal = Math.sqrt(-2 * Math.log(1 - random())) * Math.cos(2 * Math.PI * random());
  return Math.abs(latency.mean + latency.deviation * normal);
}

export function meanLatency(latency: Latency): number {
  if (typeof latency === 'number') return latency;
  if ('mean' in latency) return latency.mean;
  const { min, max } = latency;
  return min === max ? min : (max - min) / Math.log(max / min);
}

/** Times with this mean, the longest of which is `spread` times the shortest. */
export function spreadAround(mean: number, spread: number): Latency {
  if (spread === 1) return mean;
  const min = mean / meanLatency({ min: 1, max: spread });
  return { min, max: min * spread };
}
