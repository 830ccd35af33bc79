import type { Clock } from '../retry/clock.ts';
import { DEFAULT_LATENCY, drawLatency } from './latency.ts';
import { Limits } from './limits.ts';
import { WorkQueue } from './queue.ts';
import type { Recorder } from './recorder.ts';
import type { Dependency, ErrorReply } from './scenario.ts';
import { type Conditions, Timeline } from './timeline.ts';

/** Why a request fails, and for how many milliseconds more that will be so, if that is known. */
interface Fault {
  cause: keyof NonNullable<Dependency['errors']>;
  lasts?: number;
}

/** Answers requests as a `Dependency` describes. */
export class ModelledDependency {
  private readonly model: Dependency;
  private readonly clock: Clock;
  private readonly random: () => number;
  private readonly recorder: Recorder;
  private readonly timeline: Timeline;
  private readonly limits: Limits;
  private readonly queue: WorkQueue | undefined;
  private rowVersion = 0;

  constructor(model: Dependency, clock: Clock, random: () => number, recorder: Recorder) {
    this.model = model;
    this.clock = clock;
    this.random = random;
    this.recorder = recorder;
    this.timeline = new Timeline(model);
    this.limits = new Limits(model);
    this.queue = model.queue && new WorkQueue(model.queue, model.changes);
  }

  request(poisoned: boolean): Promise<void> {
    const now = this.clock.now();
    const conditions = this.timeline.at(now);
    const { latency = DEFAULT_LATENCY, failureShare = 0, timeout = Infinity } = conditions;
    const refusal = this.refusal(conditions, now);
    const hops = Array.from({ length: conditions.contended ? 4 : 1 }, () =>
      drawLatency(latency, this.random),
    );
    let fault = refusal;
    if (poisoned) fault ??= { cause: 'poison' };
    if (!fault && this.random() < failureShare) fault = { cause: 'failure' };

    const queued = refusal ? 0 : this.queueTime(now);
    const faultLatency = fault && conditions.errors?.[fault.cause]?.latency;
    const duration =
      faultLatency === undefined
        ? hops.reduce((sum, hop) => sum + hop, queued)
        : queued + drawLatency(faultLatency, this.random);
    if (!refusal) this.limits.accept(conditions, now + duration);

    if (conditions.contended && !fault) {
      let versionRead = 0;
      this.clock.schedule(() => {
        versionRead = this.rowVersion;
      }, hops[0] as number);
      this.clock.schedule(
        () => {
          if (versionRead === this.rowVersion) this.rowVersion++;
          else fault = { cause: 'failure' };
        },
        duration - (hops[3] as number),
      );
    }

    return new Promise((resolve, reject) => {
      const reply = (): void => {
        if (duration > timeout)
          reject(Object.assign(new Error('Timed out'), { code: 'ETIMEDOUT' }));
        else if (fault) reject(this.errorFor(fault));
        else resolve();
      };
      this.clock.schedule(reply, Math.min(duration, timeout));
    });
  }

  /** What turns a request away before any work is done on it. */
  private refusal(conditions: Conditions, now: number): Fault | undefined {
    const { downUntil } = conditions;
    if (downUntil !== undefined) return { cause: 'outage', lasts: downUntil - now };
    const wait = this.limits.wait(conditions, now);
    return wait ? { cause: 'limit', lasts: this.limits.refuse(conditions, wait) } : undefined;
  }

  /** How long a request that arrives now waits and is worked on. */
  private queueTime(now: number): number {
    if (!this.queue) return 0;
    const end = this.queue.add(now, this.random);
    this.recorder.queued(end);
    return end - now;
  }

  /** An error as HTTP clients throw them. */
  private errorFor({ cause, lasts }: Fault): Error {
    const reply: ErrorReply = this.model.errors?.[cause] ?? {};
    const status = reply.status ?? this.model.status ?? 503;
    const wait = reply.retryAfter === true ? lasts : reply.retryAfter;
    const headers = wait && wait < Infinity ? { 'retry-after': `${Math.ceil(wait / 1000)}` } : {};
    return Object.assign(new Error(`HTTP ${status}`), { status, headers });
  }
}
