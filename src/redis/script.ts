import { hash } from 'node:crypto';

/** A Lua script, which Redis runs atomically. Users' text never becomes part of its source. */
export interface Script {
  readonly source: string;
  readonly sha: string;
}

export function script(source: string): Script {
  return { source, sha: hash('sha1', source) };
}

/**
 * How the keys for `name` begin. A cluster reads only the first pair of braces, so none in the name
 * can part the keys of one script.
 */
export function keyPrefix(name: string): string {
  return `dasi:{${hash('sha256', name).slice(0, 2)}}`;
}
