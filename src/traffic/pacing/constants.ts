/** A wait shorter than this many milliseconds is hardly felt. Hints are rounded to it. */
export const SECOND = 1000;

/** The shortest time between probes, in milliseconds: about one round trip. */
export const SHORTEST_GAP = 100;

/** The longest time between probes, in milliseconds: how late a recovery can be noticed. */
export const LONGEST_GAP = 4000;

/** After so many milliseconds, old news is stale and a caller has waited enough. */
export const PATIENCE = 30_000;

/** So many failures in a row are worth noticing. */
export const RUN = 4;

/** Running means cover about this many attempts. */
export const SAMPLE = 128;
