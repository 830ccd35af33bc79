import type { Call } from '../retry/call.ts';

/** What the traffic controls note about one call. A healthy call usually needs none. */
export interface Ticket {
  /** Whether it holds one of `concurrency`'s places. */
  hasPlace: boolean;
  /** When the running attempt began, if the pacer is timing it. */
  startedAt: number | undefined;
  /** How much longer the pacer may hold it; `undefined` until it is first held. */
  patience: number | undefined;
  /** The pacer's round in which its retry was let go, until that retry ends; otherwise 0. */
  round: number;
}

export function ticketOf(call: Call): Ticket {
  call.ticket ??= { hasPlace: false, startedAt: undefined, patience: undefined, round: 0 };
  return call.ticket as Ticket;
}
