/** The promise of a statement's result, which knows whether anyone has asked for it. */
export class Answer<T> extends Promise<T> {
  isAwaited = false;

  // biome-ignore lint/suspicious/noThenProperty: `await` and `catch` both come through here.
  override then<A = T, B = never>(
    onValue?: ((value: T) => A | PromiseLike<A>) | null,
    onError?: ((error: unknown) => B | PromiseLike<B>) | null,
  ): Promise<A | B> {
    this.isAwaited = true;
    return super.then(onValue, onError);
  }

  /** Keeps a failure from ending the process as an unhandled rejection. */
  silence(): void {
    super.then(undefined, () => {});
  }
}
