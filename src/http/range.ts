import type { Outgoing } from './outgoing.ts';

/** A body whose missing part can be asked for. Offsets are bytes from the start of the file. */
export interface Download {
  /** The header that names this version of the file, and its value. */
  readonly header: 'etag' | 'last-modified';
  readonly validator: string;
  /** Where it was found, less any query, which a signed redirect changes each time. */
  readonly location: string;
  readonly start: number;
  /** Just past its last byte, and the size of the whole file, once those are known. */
  end: number | undefined;
  size: number | undefined;
}

/** A date proves a version only if the file was this many milliseconds old when it was sent. */
const SETTLED = 60_000;

/** What is needed to resume `response`, or nothing if parts of it could not be safely joined. */
export function downloadOf(response: Response, outgoing: Outgoing): Download | undefined {
  const { status, headers } = response;
  if (status !== 200 && status !== 206) return undefined;
  if (!(response.body instanceof ReadableStream) || response.bodyUsed || response.body.locked)
    return undefined;
  const etag = headers.get('etag');
  const validator = etag ?? headers.get('last-modified');
  if (!validator || outgoing.method.toUpperCase() !== 'GET' || !outgoing.isIdempotent)
    return undefined;
  const isStrong = etag
    ? /^"[^"]*"$/.test(etag)
    : Date.parse(headers.get('date') ?? '') - Date.parse(validator) >= SETTLED;
  // Across origins a browser hides `Content-Encoding`, so nothing shows that the bytes are the file's.
  const isHidden = response.type === 'cors' && 'origin' in globalThis;
  if (!isStrong || isHidden || isEncoded(headers) || headers.get('accept-ranges') === 'none')
    return undefined;

  const length = lengthOf(headers);
  const range = status === 206 ? rangeOf(headers) : { start: 0, end: length, size: length };
  return (
    range && {
      header: etag ? 'etag' : 'last-modified',
      validator,
      location: locationOf(response),
      ...range,
    }
  );
}

/**
 * The offset at which `response` ends, if it provably continues `download` from `offset`. Notes in
 * `download` a size that was not known before.
 */
export function endOfRange(
  response: Response,
  download: Download,
  offset: number,
): number | undefined {
  const { status, headers, body } = response;
  const range = status === 206 && body ? rangeOf(headers) : undefined;
  const end = download.end ?? range?.size;
  const isSameFile =
    headers.get(download.header) === download.validator &&
    locationOf(response) === download.location &&
    !isEncoded(headers) &&
    (range?.size ?? download.size) === (download.size ?? range?.size);
  if (!range || !isSameFile || range.start !== offset || end === undefined || range.end > end)
    return undefined;
  download.end = end;
  download.size ??= range.size;
  return range.end;
}

/** `Content-Range`, if it makes sense and agrees with `Content-Length`. */
function rangeOf(
  headers: Headers,
): { start: number; end: number; size: number | undefined } | undefined {
  const [, first, last, whole] =
    /^bytes (\d+)-(\d+)\/(?:(\d+)|\*)$/i.exec(headers.get('content-range') ?? '') ?? [];
  const [start, end, size] = [Number(first), Number(last) + 1, whole ? Number(whole) : undefined];
  const isSound =
    start < end && end <= (size ?? end) && (lengthOf(headers) ?? end - start) === end - start;
  return isSound ? { start, end, size } : undefined;
}

function lengthOf(headers: Headers): number | undefined {
  const length = headers.get('content-length');
  return length ? Number(length) : undefined;
}

/** `fetch` decodes such a body, while ranges count its encoded bytes. */
function isEncoded(headers: Headers): boolean {
  return (headers.get('content-encoding') ?? 'identity').toLowerCase() !== 'identity';
}

function locationOf({ url }: Response): string {
  return url.split('?', 1)[0] as string;
}
