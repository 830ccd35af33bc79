import type { PoolClient, QueryArrayResult } from 'pg';
import type { Fate } from '../dialect.ts';
import type { Session } from '../session.ts';

/**
 * A transaction id means something only to the run of the server that gave it out. After a crash
 * or a promotion, ids that had not reached the surviving log are given out again.
 */
export interface Server {
  /** The columns that the rest was read from. */
  columns: string;
  startedAt: string;
  /** Recovery resets the statistics, even when only a backend crashed and `startedAt` stays. */
  recoveredAt: string;
  /** Unset where the functions that give these two are not allowed. */
  cluster: string | undefined;
  timeline: string | undefined;
}

/** Times go as bytes, which no `TimeZone` or `DateStyle` changes. */
const STARTED_AT = 'timestamptz_send(pg_postmaster_start_time())';
const RUN = `${STARTED_AT}, timestamptz_send(pg_stat_get_bgwriter_stat_reset_time())`;
const RUN_AND_LINEAGE = `${RUN}, (pg_control_system()).system_identifier, left(pg_walfile_name(pg_current_wal_lsn()), 8)`;

/** Gives the transaction its id. The start time shows if a pooler has switched servers. */
export const PROBE: string = `SELECT pg_current_xact_id(), ${STARTED_AT}`;

/** Asking for an id of its own shows which are not given out yet, and fails on a standby. */
const STATUS = `CASE WHEN pg_current_xact_id() <= $1 THEN 'aborted' ELSE pg_xact_status($1) END`;

/** A COMMIT that never arrived leaves its session waiting, with its locks, until TCP gives up. */
const END_STRANDED_SESSION = `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
  WHERE backend_xid = $1::xid8::xid AND state LIKE 'idle in transaction%'`;

/** The application's type parsers must not touch these values. */
const AS_TEXT = { getTypeParser: () => String };

/** The first row of the last statement in `text`. */
export async function readRow(
  session: Session<PoolClient>,
  text: string,
  values?: string[],
): Promise<string[] | undefined> {
  const results: QueryArrayResult | QueryArrayResult[] = await session.exchange((client) =>
    client.query({ text, values, rowMode: 'array', types: AS_TEXT }),
  );
  return [results].flat().at(-1)?.rows[0];
}

function toServer(columns: string, row: string[]): Server {
  const [startedAt = '', recoveredAt = '', cluster, timeline] = row;
  return { columns, startedAt, recoveredAt, cluster, timeline };
}

/** `'mute'` is a server that lacks the functions, such as one that only speaks the protocol. */
export async function identify(session: Session<PoolClient>): Promise<Server | 'standby' | 'mute'> {
  for (const columns of [RUN_AND_LINEAGE, RUN]) {
    try {
      const row = await readRow(
        session,
        `SELECT pg_current_xact_id(), ${columns} WHERE NOT pg_is_in_recovery()`,
      );
      return row ? toServer(columns, row.slice(1)) : 'standby';
    } catch {
      session.throwIfEnded();
    }
  }
  return 'mute';
}

/** What became of transaction `id`, which began on `origin`. */
export async function fateOf(
  id: string,
  origin: Server,
  session: Session<PoolClient>,
): Promise<Fate> {
  const { columns } = origin;
  const [status, ...rest] = (await readRow(session, `SELECT ${STATUS}, ${columns}`, [id])) ?? [];
  const server = toServer(columns, rest);
  if (server.startedAt === origin.startedAt && server.recoveredAt === origin.recoveredAt) {
    if (status === 'in progress') {
      await readRow(session, END_STRANDED_SESSION, [id]).catch(() => session.throwIfEnded());
    }
    return (status ?? 'unknown') as Fate;
  }
  // An heir that has no commit under this id does not have ours. One that has may have reused it.
  const isBelievable = status === 'aborted' || status === 'in progress';
  return isBelievable && isHeir(server, origin) ? status : 'unknown';
}

function isHeir({ cluster, timeline = '' }: Server, origin: Server): boolean {
  return !!origin.timeline && cluster === origin.cluster && timeline >= origin.timeline;
}
