import type { Clock } from '../retry/clock.ts';
import type { Recorder } from './recorder.ts';
import type { Dependency, Latency, Period } from './scenario.ts';

function drawLatency(latency: Latency, random: () => number): number {
  if (typeof latency === 'number') return latency;
  if ('min' in latency) return latency.min * (latency.max / latency.min) ** random();
  const normal = Math.sqrt(-2 * Math.log(1 - random())) * Math.cos(2 * Math.PI * random());
  return Math.abs(latency.mean + latency.deviation * normal);
}

function periodAt(periods: Period[] | undefined, time: number): Period | undefined {
  return periods?.find(({ from, to = Infinity }) => time >= from && time < to);
}

/** Answers requests as a `Dependency` describes. */
export class ModelledDependency {
  private readonly model: Dependency;
  private readonly clock: Clock;
  private readonly random: () => number;
  private readonly recorder: Recorder;
  private tokens: number;
  private refilledAt = 0;
  /** When each worker is next free. All work takes as long, so they come free in rotation. */
  private readonly freeAt: number[] = [];
  private nextWorker = 0;
  private rowVersion = 0;

  constructor(model: Dependency, clock: Clock, random: () => number, recorder: Recorder) {
    this.model = model;
    this.clock = clock;
    this.random = random;
    this.recorder = recorder;
    this.tokens = model.rateLimit?.burst ?? 0;
  }

  request(poisoned: boolean): Promise<void> {
    const { failureShare = 0, timeout = Infinity, status = 503, outages, contended } = this.model;
    const now = this.clock.now();
    const accepted = !periodAt(outages, now) && this.takeToken(now);
    const hops = Array.from({ length: contended ? 4 : 1 }, () => this.hop());
    const duration = hops.reduce((sum, hop) => sum + hop, accepted ? this.queueTime(now) : 0);
    let succeeds = accepted && !poisoned && this.random() >= failureShare;

    if (contended && succeeds) {
      let versionRead = 0;
      this.clock.schedule(() => {
        versionRead = this.rowVersion;
      }, hops[0] as number);
      this.clock.schedule(
        () => {
          succeeds = versionRead === this.rowVersion;
          if (succeeds) this.rowVersion++;
        },
        duration - (hops[3] as number),
      );
    }

    return new Promise((resolve, reject) => {
      const reply = (): void => {
        if (duration > timeout)
          reject(Object.assign(new Error('Timed out'), { code: 'ETIMEDOUT' }));
        else if (succeeds) resolve();
        else reject(Object.assign(new Error('The dependency failed'), { status }));
      };
      this.clock.schedule(reply, Math.min(duration, timeout));
    });
  }

  private hop(): number {
    return drawLatency(this.model.latency ?? 20, this.random);
  }

  private takeToken(now: number): boolean {
    const limit = this.model.rateLimit;
    if (!limit) return true;
    this.tokens = Math.min(
      limit.burst,
      this.tokens + ((now - this.refilledAt) * limit.rate) / 1000,
    );
    this.refilledAt = now;
    if (this.tokens < 1) return false;
    this.tokens--;
    return true;
  }

  /** How long a request that arrives now waits and is worked on. */
  private queueTime(now: number): number {
    if (!this.model.queue) return 0;
    const { rate, workers = 1, stalls } = this.model.queue;
    let start = Math.max(now, this.freeAt[this.nextWorker] ?? 0);
    for (let stall = periodAt(stalls, start); stall; stall = periodAt(stalls, start)) {
      start = stall.to ?? Infinity;
    }
    const end = start + (1000 * workers) / rate;
    this.freeAt[this.nextWorker] = end;
    this.nextWorker = (this.nextWorker + 1) % workers;
    this.recorder.queued(end);
    return end - now;
  }
}
