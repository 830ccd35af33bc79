import type { Call } from './call.ts';

/** What an attempt showed about its dependency: well, failing, or nothing either way. */
export type Health = 'good' | 'bad' | 'unknown';

/**
 * State that the calls to one dependency share, as the loop sees it. A gate delays a call with
 * `call.wait` and ends it with `call.stop`.
 */
export interface Gate {
  /** Before the first attempt. Returns a promise if the call has to wait. */
  admit(call: Call): Promise<unknown> | undefined;
  /** After the backoff that follows a bad attempt. Returns a promise if the call has to wait. */
  hold(call: Call): Promise<unknown> | undefined;
  /** Just before each attempt. Unless it stops the call, one `attemptEnded` follows. */
  attemptStarting(call: Call): void;
  attemptEnded(call: Call, health: Health): void;
  /** Once for each call, when it will make no more attempts. */
  release(call: Call): void;
}
