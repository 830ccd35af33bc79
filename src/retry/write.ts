import { openScopes, type Scope, type WriteState } from './scope.ts';

/** Marks a `shouldRetry` that is meant for an operation which must not happen twice. */
export const FOR_WRITES: unique symbol = Symbol.for('dasi.1.forWrites');

/** The record of one write, which keeps the scopes around it told of how it stands. */
export class Write {
  state: WriteState;
  readonly scopes: Scope[] = [];

  constructor(state: WriteState, parent: Scope | undefined) {
    this.state = state;
    this.reportTo(parent);
  }

  /** Adds `innermost` and the scopes around it, up to one that hides writes. */
  reportTo(innermost: Scope | undefined): void {
    for (const scope of openScopes(innermost)) {
      if (scope.hidesWrites || this.scopes.includes(scope)) return;
      scope.writes ??= { pending: 0, unknown: 0, applied: 0, none: 0, undecided: 0 };
      scope.writes[this.state]++;
      this.scopes.push(scope);
    }
  }

  set(state: WriteState): void {
    const before = this.state;
    this.state = state;
    for (const scope of this.scopes) {
      const writes = scope.writes as Record<WriteState, number>;
      writes[before]--;
      writes[state]++;
      scope.writesChanged?.();
    }
  }
}
