import type { Health } from '../../classify/diagnosis.ts';

/** What pacing knows of one attempt. */
export interface Attempt {
  /** Its place among all that were sent, from 1. */
  readonly number: number;
  /** When it began. */
  at: number;
  /** Attempts that were in flight before it. */
  readonly beside: number;
  /** Failures that its call had had, less those that `WarmUp` has found every call to have. */
  readonly failures: number;
  /** Those of them that were not put down to too much being sent. */
  readonly ownFailures: number;
  /** How it ended. */
  health: Health;
  /** Its failure has been put down to too much being sent. That may be found out later. */
  isExcess: boolean;
}
