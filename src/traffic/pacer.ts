import { scheduleLength } from '../backoff/delay.ts';
import type { Call } from '../retry/call.ts';
import type { Clock } from '../retry/clock.ts';
import type { Health } from '../retry/gate.ts';
import { Line } from './line.ts';
import type { PacingOptions } from './options.ts';
import { type Ticket, ticketOf } from './ticket.ts';
import { RetryWindow } from './window.ts';

/** While all is well, timings thin out to one attempt in this many: one costs as much as four calls. */
const SAMPLE_EVERY = 256;

/** While it is down, first attempts stand in for probes, all but one in this many. */
const PROBE_EVERY = 100;

/** Calls with fewer attempts go first, so hopeless ones cannot starve the rest. Up to this many. */
const RANKS = 4;

/** How long, in milliseconds, a retry that is due waits for a success to go in after. */
const TURN_WAIT = 200;

/**
 * A retry stops taking up room once an attempt begun this many milliseconds after it has succeeded:
 * it is long work, not a sign of a queue.
 */
const OVERTAKEN = 1000;

/** After this many milliseconds with no call, the trouble that it saw says nothing about now. */
const MEMORY = 30_000;

/** What the pacer needs to know about the other calls. */
export interface Load {
  /** Calls that have begun their attempts and not yet ended. */
  readonly inProgress: number;
  /** Whether the next attempt to succeed will hand its place to a new call. */
  readonly crowded: boolean;
}

/** Holds retries, and lets them go as the window allows. */
export class Pacer {
  queued = 0;
  private readonly lines = Array.from({ length: RANKS }, () => new Line<() => void>());
  private window = new RetryWindow();
  /** When each retry that takes up room in the window was let go. */
  private readonly inFlight = new Line<number>();
  private readonly options: PacingOptions;
  private readonly load: Load;
  private readonly clock: Clock;
  private readonly random: () => number;
  /** Whether the window has filled up since the last failure, so that most attempts can be ignored. */
  private calm = true;
  private untilSample = 0;
  private lastEndAt = 0;
  private sinceProbe = 0;
  private lastSentAt = -Infinity;
  /** Multiplies the gap, so that processes do not fall into step. */
  private stretch = 1;
  private timerDue = Infinity;
  private cancelTimer: (() => void) | undefined;

  constructor(options: PacingOptions, load: Load, clock: Clock, random: () => number) {
    this.options = options;
    this.load = load;
    this.clock = clock;
    this.random = random;
  }

  hold(call: Call): Promise<unknown> | undefined {
    const ticket = ticketOf(call);
    // New calls can take all that a rate limit has. A retry beats them by going in just ahead of one.
    const losingOut = call.attempts > 1 && this.load.crowded;
    if (!this.queued && !losingOut && this.window.hasRoom(this.inFlight.size)) {
      this.enterWindow(ticket);
    } else if (this.queued >= (this.options.maxQueued ?? 10_000)) {
      call.stop('paced');
    } else {
      return call.wait<void>((done) => this.enqueue(call, ticket, done));
    }
    return undefined;
  }

  attemptStarting(call: Call): void {
    if (!this.calm || --this.untilSample <= 0) this.watch(call);
  }

  attemptEnded(call: Call, health: Health): void {
    if (!this.calm || health !== 'good' || call.ticket) this.learnFrom(call, health);
  }

  private watch(call: Call): void {
    const now = this.clock.now();
    this.untilSample = Math.min(this.window.successes, SAMPLE_EVERY);
    const idle = !call.attempts && this.load.inProgress === 1 && now - this.lastEndAt > MEMORY;
    if (idle && !this.calm) this.window = new RetryWindow();
    ticketOf(call).start = this.window.start(now);
    if (this.window.down && ++this.sinceProbe < PROBE_EVERY) this.lastSentAt = now;
    if (this.queued) this.setTimer();
  }

  private learnFrom(call: Call, health: Health): void {
    const { window } = this;
    const ticket = call.ticket as Ticket | undefined;
    const start = ticket?.start;
    if (start || health === 'bad') this.lastEndAt = this.clock.now();
    const end = this.lastEndAt;
    if (health === 'good') {
      window.succeeded(start, end, !!ticket?.sent);
      if (start) this.forgetSentBefore(start.time - OVERTAKEN);
      if (window.limitTo(this.load.inProgress) && !this.queued) {
        window.recovered();
        this.calm = true;
      }
    } else if (health === 'bad') {
      this.calm = false;
      window.failed(start, end, !!ticket?.sent, call.error);
      if (ticket?.lastAttempt) call.stop('paced');
    }
    if (ticket) this.leaveWindow(ticket);
    if (!this.queued) return;
    this.fillWindow();
    if (health === 'good' && this.load.crowded && this.clock.now() >= this.nextDue) this.sendNext();
  }

  /** A call that was let go may end before it makes its attempt. */
  release(call: Call): void {
    const ticket = call.ticket as Ticket | undefined;
    if (!ticket?.sent) return;
    this.leaveWindow(ticket);
    this.fillWindow();
  }

  sendAll(): void {
    while (this.queued) this.sendNext();
  }

  private enqueue(call: Call, ticket: Ticket, done: () => void): () => void {
    const { clock, window } = this;
    const { successes } = window;
    const since = clock.now();
    const patience =
      ticket.patience ?? this.options.maxWait ?? Math.max(30_000, scheduleLength(call.policy));
    const line = this.lines[Math.min(call.attempts, RANKS) - 1] as Line<() => void>;

    const leave = (): void => {
      if (!line.leave(place)) return;
      this.queued--;
      cancelTimeUp();
      this.setTimer();
      done();
    };
    const send = (): void => {
      this.lastSentAt = clock.now();
      this.sinceProbe = 0;
      this.stretch = 0.5 + this.random();
      ticket.patience = Math.max(patience - (this.lastSentAt - since), 0);
      this.enterWindow(ticket);
      leave();
    };
    const cancelTimeUp = clock.schedule(() => {
      // Calls run out of time in crowds, and their last attempts could start the overload anew.
      if (window.successes > successes && !window.onBrink) {
        ticket.lastAttempt = true;
        send();
      } else {
        call.stop('paced');
        leave();
      }
    }, patience);
    const place = line.join(send);
    // An old gap has long run out, but a crowd's turn is yet to come.
    const gapAgo = since - window.gap * this.stretch;
    if (!this.queued) this.lastSentAt = Math.max(this.lastSentAt, gapAgo);
    this.queued++;
    this.calm = false;
    this.setTimer();
    return leave;
  }

  private enterWindow(ticket: Ticket): void {
    ticket.sent = this.inFlight.join(this.clock.now());
  }

  private leaveWindow(ticket: Ticket): void {
    if (ticket.sent) this.inFlight.leave(ticket.sent);
    ticket.sent = ticket.start = undefined;
  }

  private forgetSentBefore(time: number): void {
    while ((this.inFlight.first ?? Infinity) < time) this.inFlight.shift();
  }

  private fillWindow(): void {
    while (this.queued && this.window.hasRoom(this.inFlight.size)) this.sendNext();
    this.setTimer();
  }

  private sendNext(): void {
    this.lines.find((line) => line.size)?.first?.();
  }

  private get nextDue(): number {
    return this.lastSentAt + this.window.gap * this.stretch;
  }

  /** The timer sends what the window has no room for, one retry in each gap. */
  private setTimer(): void {
    // In a crowd the retry should go with the next success, and the timer is only a fallback.
    const due = this.queued ? this.nextDue + (this.load.crowded ? TURN_WAIT : 0) : Infinity;
    if (due === this.timerDue) return;
    this.cancelTimer?.();
    this.timerDue = due;
    if (due === Infinity) return;
    this.cancelTimer = this.clock.schedule(
      () => {
        this.timerDue = Infinity;
        this.sendNext();
      },
      Math.max(due - this.clock.now(), 0),
    );
  }
}
