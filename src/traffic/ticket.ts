import type { Call } from '../retry/call.ts';
import type { Place } from './line.ts';

/** What the traffic controls note about one call. A healthy call usually needs none. */
export class Ticket {
  /** Whether it holds one of `concurrency`'s places. */
  hasPlace = false;
  /** Set from when its retry is let go until that retry ends: the time, in a list of such times. */
  sent: Place<number> | undefined;
  /** Whether the pacer's time for it is up. */
  lastAttempt = false;
  /** How much longer the pacer may hold it; `undefined` until it is first held. */
  patience: number | undefined;
  /** How things stood when the running attempt began, if the pacer is watching that attempt. */
  start: Start | undefined;
}

export interface Start {
  time: number;
  /** The dependency's count of successes. */
  successes: number;
  /** Whether retries were down to a trickle. */
  heldBack: boolean;
}

export function ticketOf(call: Call): Ticket {
  call.ticket ??= new Ticket();
  return call.ticket as Ticket;
}
