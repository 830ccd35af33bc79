import { setImmediate } from 'node:timers/promises';
import { follow } from '../background.ts';
import { ATTEMPTS, DUE, type Notes, readCount, rungFor, timeUntil, WAITED } from '../format.ts';
import type { Worker } from '../worker.ts';
import type { BatchPayload, Fetched, KafkaMessage, Producer } from './client.ts';
import type { Crashes, Tally } from './crashes.ts';
import { copyOf, fromCopy, fromWorkTopic, send } from './record.ts';
import { deadLetterTopic, type KafkaSource, ladderOf, retryTopic, TOP_RUNG } from './source.ts';

/** During a batch, kafkajs sends a heartbeat or a commit only when it is asked to. */
const HEARTBEAT = 1000;

/**
 * After this many heartbeats a batch starts no more messages. kafkajs does not fetch while
 * one is open, so a long batch would hold up the retries that are due.
 */
const BEATS_IN_A_TURN = 5;

/**
 * Milliseconds after which a batch lets timers and sockets have a turn. With a handler that only
 * computes they would get none: no heartbeat would leave, and the group would repeat the batch.
 */
const LONGEST_RUN = 50;

/** Takes the records of each batch through the worker, in order. */
export class Reader {
  private readonly source: KafkaSource;
  private readonly worker: Worker<KafkaMessage>;
  private readonly producer: Producer;
  private readonly link: AbortController;
  private readonly crashes: Crashes | undefined;
  private readonly ladder: Map<string, number>;
  /** By partition, what cancels its resumption. */
  private readonly paused = new Map<string, () => void>();

  constructor(
    source: KafkaSource,
    worker: Worker<KafkaMessage>,
    producer: Producer,
    link: AbortController,
    crashes: Crashes | undefined,
  ) {
    this.source = source;
    this.worker = worker;
    this.producer = producer;
    this.link = link;
    this.crashes = crashes;
    this.ladder = ladderOf(source);
    link.signal.addEventListener('abort', () => {
      for (const cancel of this.paused.values()) cancel();
    });
  }

  async read(payload: BatchPayload): Promise<void> {
    const { clock } = this.worker.policy;
    const claim = follow(this.link.signal);
    const turn = follow(claim.signal);
    let beats = 0;
    const beat = (): void => {
      // The driver meets the same error, usually a rebalance, when the batch ends.
      Promise.all([payload.heartbeat(), payload.commitOffsetsIfNecessary()]).catch((error) =>
        claim.abort(error),
      );
      if (++beats === BEATS_IN_A_TURN) turn.abort();
      cancelBeat = clock.schedule(beat, HEARTBEAT);
    };
    let cancelBeat = clock.schedule(beat, HEARTBEAT);
    let yieldAt = clock.now() + LONGEST_RUN;
    try {
      const tally = await this.crashes?.tally(payload);
      for (const record of payload.batch.messages) {
        if (clock.now() >= yieldAt) {
          await setImmediate();
          yieldAt = clock.now() + LONGEST_RUN;
        }
        if (turn.signal.aborted || payload.isStale()) return;
        if (!(await this.take(record, payload, claim.signal, turn.signal, tally))) return;
        payload.resolveOffset(record.offset);
        if (tally) await tally.end(record);
      }
    } finally {
      cancelBeat();
      claim.abort();
    }
  }

  /** True if the group is done with this record. */
  private take(
    record: Fetched,
    payload: BatchPayload,
    signal: AbortSignal,
    turn: AbortSignal,
    tally: Tally | undefined,
  ): Promise<boolean> | boolean {
    const { topic, partition } = payload.batch;
    const isCopy = topic !== this.source.topic;
    const headers = isCopy ? record.headers : undefined;
    const original = (): KafkaMessage => (isCopy ? fromCopy : fromWorkTopic)(record, partition);
    const attempts = readCount(headers?.[ATTEMPTS]) ?? 0;
    const waited = readCount(headers?.[WAITED]) ?? 0;
    const left = isCopy ? timeUntil(record.headers?.[DUE], Date.now()) : 0;
    if (left <= 0) {
      const recounted = tally?.runsOf(record) ?? 0;
      return this.worker.handle({
        message: original(),
        attempt: attempts + recounted + 1,
        recounted,
        waited,
        signal,
        turn,
        beforeRun: tally && (() => tally.begin(record)),
        acknowledge() {},
        roundUp: rungFor,
        redeliver: (delay, notes) => this.postpone(original(), delay, notes),
        deadLetter: (notes) =>
          send(this.producer, deadLetterTopic(this.source), copyOf(original(), notes)),
      });
    }

    // Staying longer than this topic's own wait would hold up the records behind it.
    const rung = this.ladder.get(topic) as number;
    const stay = Math.min(left, rung, Number(record.timestamp) + rung - Date.now());
    if (stay > 0) return this.pause(payload, stay);
    const notes = { [ATTEMPTS]: `${attempts}`, [WAITED]: `${waited}` };
    const { background } = this.worker;
    return background
      .persist('schedule a retry', () => this.postpone(original(), left, notes), signal)
      .then(
        () => true,
        (error) => background.report(error).then(() => false),
      );
  }

  private postpone(message: KafkaMessage, delay: number, notes: Notes): Promise<void> {
    const topic = retryTopic(this.source, Math.min(rungFor(delay), TOP_RUNG));
    const copy = copyOf(message, { ...notes, [DUE]: `${Date.now() + delay}` });
    return send(this.producer, topic, copy);
  }

  /** The record stays unresolved, so it is the first to be fetched when the partition resumes. */
  private pause(payload: BatchPayload, duration: number): false {
    const key = `${payload.batch.topic} ${payload.batch.partition}`;
    this.paused.get(key)?.();
    const resume = payload.pause();
    const resumeIfRunning = (): void => {
      try {
        resume();
      } catch (error) {
        this.link.abort(error);
      }
    };
    this.paused.set(key, this.worker.policy.clock.schedule(resumeIfRunning, duration));
    return false;
  }
}
