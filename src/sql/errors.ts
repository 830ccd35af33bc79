/**
 * The transaction may or may not have been committed, and there is no way to find out. It is not
 * run again, by this call or by any dasi call around it. `cause` is what went wrong.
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
