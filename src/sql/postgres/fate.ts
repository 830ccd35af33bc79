import type { CustomTypesConfig, PoolClient, QueryArrayResult } from 'pg';
import type { Fate } from '../dialect.ts';
import type { Session } from '../session.ts';

/**
 * A transaction id means something only to the run of the server that gave it out. After a crash
 * or a promotion, ids that had not reached the surviving log are given out again.
 */
interface Run {
  startedAt: string;
  /** Recovery resets the statistics, even when only a backend crashed and `startedAt` stays. */
  recoveredAt: string;
  /** Unset where the functions that give these two are not allowed. */
  cluster: string | undefined;
  timeline: string | undefined;
}

/** The server behind one connection. */
export interface Server extends Run {
  /** The columns that its run was read from. */
  columns: string;
  /** Gives a transaction its id and, behind a pooler, shows which server it landed on. */
  probe: string;
}

/** Times go as bytes, which no `TimeZone` or `DateStyle` changes. */
const STARTED_AT = 'timestamptz_send(pg_postmaster_start_time())';
const RUN = `${STARTED_AT}, timestamptz_send(pg_stat_get_bgwriter_stat_reset_time())`;
/**
 * Any position's file name starts with the timeline. Aurora has no such files and a standby will not
 * name one, so the subquery keeps the planner from making the call ahead of time.
 */
const TIMELINE = `CASE WHEN to_regproc('aurora_version') IS NULL THEN left(pg_walfile_name((SELECT '1/1'::pg_lsn)), 8) END`;
const RUN_AND_LINEAGE = `${RUN}, (pg_control_system()).system_identifier, ${TIMELINE}`;

const PROBE = 'SELECT pg_current_xact_id()';

/** Asking for an id of its own shows which are not given out yet, and fails on a standby. */
const statusOf = (xid: string): string =>
  `CASE WHEN pg_current_xact_id() <= ${xid} THEN 'aborted' ELSE pg_xact_status(${xid}) END`;

/** A COMMIT that never arrived leaves its session waiting, with its locks, until TCP gives up. */
const endStrandedSession = (xid: string): string =>
  `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
   WHERE backend_xid = ${xid}::xid AND state LIKE 'idle in transaction%'`;

/** The application's type parsers must not touch these values. */
export const AS_TEXT: CustomTypesConfig = { getTypeParser: () => String };

/** The first row of the last statement in `text`. */
export async function readRow(
  session: Session<PoolClient>,
  text: string,
): Promise<string[] | undefined> {
  const results: QueryArrayResult | QueryArrayResult[] = await session.exchange((client) =>
    client.query({ text, rowMode: 'array', types: AS_TEXT }),
  );
  return [results].flat().at(-1)?.rows[0];
}

function toRun([startedAt = '', recoveredAt = '', cluster, timeline]: string[]): Run {
  return { startedAt, recoveredAt, cluster, timeline };
}

/** `'mute'` is a server that lacks the functions, such as one that only speaks the protocol. */
export async function identify(session: Session<PoolClient>): Promise<Server | 'standby' | 'mute'> {
  for (const columns of [RUN_AND_LINEAGE, RUN]) {
    try {
      const sql = `${PROBE}, pg_backend_pid(), ${columns} WHERE NOT pg_is_in_recovery()`;
      const [, pid, ...run] = (await readRow(session, sql)) ?? [];
      if (!pid) return 'standby';
      // A pooler greets its clients with a process id of its own making.
      const isDirect = Number(pid) === (session.client as { processID?: number }).processID;
      return { ...toRun(run), columns, probe: isDirect ? PROBE : `${PROBE}, ${STARTED_AT}` };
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
  // Not a parameter, since a pool with `binary` set would then get the answer in binary.
  const xid = `'${BigInt(id)}'::xid8`;
  const [status, ...rest] =
    (await readRow(session, `SELECT ${statusOf(xid)}, ${origin.columns}`)) ?? [];
  const server = toRun(rest);
  if (server.startedAt === origin.startedAt && server.recoveredAt === origin.recoveredAt) {
    if (status === 'in progress') {
      await readRow(session, endStrandedSession(xid)).catch(() => session.throwIfEnded());
    }
    return (status ?? 'unknown') as Fate;
  }
  // An heir that has no commit under this id does not have ours. One that has may have reused it.
  const isBelievable = status === 'aborted' || status === 'in progress';
  return isBelievable && isHeir(server, origin) ? status : 'unknown';
}

function isHeir({ cluster, timeline = '' }: Run, origin: Run): boolean {
  return !!origin.timeline && cluster === origin.cluster && timeline >= origin.timeline;
}
