/** A wait shorter than this many milliseconds is hardly felt. Hints are rounded to it. */
export const SECOND = 1000;

/** The shortest time between probes, in milliseconds: about one round trip. */
export const SHORTEST_GAP = 100;

/** The longest time between probes, in milliseconds: how late a recovery can be noticed. */
export const LONGEST_GAP = 2000;

/** After so many milliseconds, old news is stale and a caller has waited enough. */
export const PATIENCE = 30_000;

/** The same for bulk and throttled calls: twice a limit by the minute. */
export const LONG_PATIENCE: number = 4 * PATIENCE;

/** So many failures in a row are seldom chance. */
export const RUN = 4;

/** Fewer attempts than this say little. */
export const FEW = 8;

/** So many attempts are enough to measure a few per cent. */
export const SAMPLE = 128;
