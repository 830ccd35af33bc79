// An Observable whose source is reopened with backoff, like Reactor's retryWhen(Retry.backoff(…)).
import { retryStream, type StreamContext, type StreamOptions } from 'dasi';
import { from, Observable, take } from 'rxjs';

function resumable<T>(
  open: (context: StreamContext<T>) => AsyncIterable<T>,
  options: StreamOptions,
): Observable<T> {
  return new Observable<T>((subscriber) => {
    // RxJS notices an unsubscribe only at the next item. The signal also ends a wait.
    const controller = new AbortController();
    subscriber.add(() => controller.abort());
    return from(retryStream(open, { ...options, signal: controller.signal })).subscribe(subscriber);
  });
}

/** A feed that drops its connection after every second item. */
async function* feed({ last = 0, signal }: StreamContext<number>): AsyncGenerator<number> {
  signal.addEventListener('abort', () => console.log('closed'));
  yield* [last + 1, last + 2];
  throw new Error('connection lost');
}

resumable(feed, { baseDelay: 50, onRetry: ({ error }) => console.log(String(error)) })
  .pipe(take(5))
  .subscribe(console.log);
