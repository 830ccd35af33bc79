import { check, SEED } from '../retry/rules.ts';

/**
 * A repeatable stand-in for `Math.random`, to pass as the `random` option. Not for secrets.
 *
 * @param seed Any whole number. The same seed gives the same sequence everywhere.
 */
export function seededRandom(seed: number): () => number {
  check('seed', seed, SEED);
  // Scrambling the seed keeps the sequences of neighbouring seeds far apart.
  let state = scramble(scramble(seed / 2 ** 32) ^ seed);
  return () => {
    state = (state + 0x9e3779b9) | 0;
    return scramble(state) / 2 ** 32;
  };
}

/** A 32-bit hash in which each input bit affects every output bit (MurmurHash3's constants). */
function scramble(value: number): number {
  let bits = Math.imul(value ^ (value >>> 16), 0x85ebca6b);
  bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
  return (bits ^ (bits >>> 16)) >>> 0;
}
