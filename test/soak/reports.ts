// How the service tells the soak what dasi has told it.
import { randomUUID } from 'node:crypto';
import { retryInfo } from 'dasi';

export type Outcome = 'applied' | 'not applied' | 'in doubt';
export type Write = 'transaction' | 'receipt' | 'invoice' | 'line';

export interface Usage {
  heap: number;
  descriptors: number;
  timers: number;
}

export type Report =
  | { type: 'ready'; url: string }
  | { type: 'event'; name: string }
  | { type: 'write'; write: Write; id: string; outcome: Outcome }
  /** An attempt has begun under the shared limit, at this time of day. */
  | { type: 'start'; at: number }
  | { type: 'usage'; usage: Usage };

export const report = (message: Report): void => void process.send?.(message);
export const note = (name: string): void => report({ type: 'event', name });

export const notesOf = (name: string) => ({
  onRetry: () => note(`${name} retried`),
  onGiveUp: ({ reason, error }: { reason: string; error: unknown }) =>
    note(`${name} gave up as ${reason}: ${(error as Error).name}`),
});

export function outcomeOf(error: unknown): Outcome {
  return retryInfo(error)?.reason === 'unsafe' ? 'in doubt' : 'not applied';
}

/** Gives a write an id that nothing deduplicates, so that only dasi keeps it from being repeated. */
export async function audited(write: Write, run: (id: string) => Promise<unknown>): Promise<void> {
  const id = randomUUID();
  try {
    await run(id);
    report({ type: 'write', write, id, outcome: 'applied' });
  } catch (error) {
    report({ type: 'write', write, id, outcome: outcomeOf(error) });
    throw error;
  }
}
