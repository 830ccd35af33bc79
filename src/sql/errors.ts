/**
 * The transaction may or may not have been committed, and there is no way to find out. Unless it
 * has a key, no dasi call runs it again. `cause` is what went wrong.
 */
export class CommitUnknownError extends Error {
  override name = 'CommitUnknownError';

  constructor(cause: unknown) {
    super('The transaction may or may not have been committed', { cause });
  }
}

/** For a callback that carried on after `cause` had ended its transaction. */
export class RolledBackError extends Error {
  override name = 'RolledBackError';

  constructor(cause: unknown) {
    super('The transaction was rolled back, because one of its statements failed', { cause });
  }
}

/** The transaction's `key` has been used with another `fingerprint`. The work has not run. */
export class KeyReusedError extends Error {
  override name = 'KeyReusedError';

  constructor() {
    super('The key has already been used with a different fingerprint');
  }
}
