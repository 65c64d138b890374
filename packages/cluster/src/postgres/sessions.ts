import { forEachCall, fromCodePoints, type PostgresStore, WAITING } from "@keelson/storage-postgres";
import { COMMAND_KINDS, makesSession, type Pause } from "keelson/hosting";
import type { News, Sessions, Unattended, Work } from "../backend.ts";

const KINDS_THAT_MAKE = COMMAND_KINDS.filter((kind) => makesSession({ kind }));

const ranges = (firsts: string, pasts: string) => `unnest(${firsts}, ${pasts}) ranges (first, past)`;

const INSPECT = forEachCall(
  "target text, firsts text[], pasts text[], makers text[]",
  `SELECT coalesce(sessions.code_points, waiting.code_points) AS code_points,
    EXISTS (SELECT FROM owners WHERE id = owner AND NOT is_dead(owners)) AS held,
    coalesce(makes, false) AS create, coalesce(last, 0) AS last, missing AS pause
  FROM (SELECT max(number) AS last, max(code_points) AS code_points, bool_or(kind = ANY (makers)) AS makes
    FROM commands WHERE session = target AND ${WAITING}) waiting
  LEFT JOIN sessions ON sessions.id = target
  WHERE last IS NOT NULL OR (parked_until <= now() AND EXISTS (SELECT FROM ${ranges("firsts", "pasts")}, index_rows
    WHERE session = sessions.number AND place >= first AND place < past))`,
);

const PARK = "UPDATE sessions SET parked_until = now() + $2 * interval '1 ms'";

const BEGIN_SWEEP = `WITH turn AS (
    UPDATE last_sweep SET at = now() FROM set_config('synchronous_commit', 'off', true)
    WHERE at < now() - $2 * interval '1 ms' RETURNING at),
  forgotten AS (DELETE FROM commands WHERE number = ANY (ARRAY(SELECT number FROM commands
    WHERE reply IS NOT NULL AND replied_at < (SELECT at FROM turn) - interval '1 hour' ORDER BY replied_at LIMIT 10000
    FOR UPDATE SKIP LOCKED))),
  lapsed AS (DELETE FROM commands WHERE reply IS NULL AND replied_at < (SELECT at FROM turn) - interval '1 hour')
  SELECT evict_dead_owners($1) FROM turn`;

const FIND_UNATTENDED = `(SELECT id AS session, false AS called FROM ${ranges("$1::text[]", "$2::text[]")}, LATERAL (
    SELECT id FROM index_rows JOIN sessions ON number = index_rows.session
    WHERE place >= first AND place < past AND parked_until < now() - $3 * interval '1 ms'
      AND NOT EXISTS (SELECT FROM owners WHERE id = owner)
    ORDER BY place LIMIT 2000) due)
  UNION (SELECT DISTINCT session, true FROM commands WHERE ${WAITING} AND NOT EXISTS (
    SELECT FROM sessions JOIN owners ON owners.id = owner WHERE sessions.id = session) LIMIT 2000)`;

const NEWS = `SELECT * FROM (
  SELECT name AS session, EXISTS (SELECT FROM commands WHERE session = name AND ${WAITING}) AS "hasMail",
    EXISTS (SELECT FROM owners WHERE id = $1) AND (SELECT owner FROM sessions WHERE id = name) IS DISTINCT FROM $1 AS "isGone"
  FROM unnest($2::text[]) claimed (name)) news WHERE "hasMail" OR "isGone"`;

const OWNER = forEachCall("name text", "SELECT owner FROM sessions WHERE id = name");

const STAMPS = `SELECT number || '/' || last_seq AS revision, missing
  FROM unnest($1::text[]) WITH ORDINALITY asked (name, position)
  LEFT JOIN LATERAL (SELECT * FROM sessions WHERE id = name OFFSET 0) found ON true ORDER BY position`;

/** What the cluster reads from the store's table `sessions`, and keeps there. */
export function postgresSessions(store: PostgresStore): Sessions {
  const { query, gather } = store.database;
  return {
    async inspect(session, work) {
      type Row = {
        code_points: number[];
        held: boolean;
        create: boolean;
        last: number;
        pause: string | null;
      };
      const [firsts, pasts] = columnsOf(work);
      const [row] = await gather<Row>(INSPECT, { target: session, firsts, pasts, makers: KINDS_THAT_MAKE });
      return (
        row && {
          sessionId: fromCodePoints(row.code_points),
          held: row.held,
          create: row.create,
          lastCommand: row.last,
          pause: parsePause(row.pause),
        }
      );
    },
    async park({ session, owner }, lastSeq, forMs, pause) {
      const values = [session, forMs, pause ? JSON.stringify(pause) : null, owner, lastSeq];
      await query(`${PARK}, missing = $3 WHERE id = $1 AND owner = $4 AND last_seq = $5`, values);
    },
    async parkUnclaimed(session, forMs) {
      await query(`${PARK} WHERE id = $1 AND owner IS NULL`, [session, forMs]);
    },
    beginSweep: async (restMs) => (await query(BEGIN_SWEEP, [store.owner.id, restMs])).length > 0,
    findUnattended: (work, graceMs) => query<Unattended>(FIND_UNATTENDED, [...columnsOf(work), graceMs]),
    newsOf: (owner, sessions) => query<News>(NEWS, [owner ?? null, sessions]),
    async ownerOf(session) {
      const [row] = await gather<{ owner: string | null }>(OWNER, { name: session });
      return row?.owner ?? undefined;
    },
    async stamps(sessions) {
      const rows = await query<Record<"revision" | "missing", string | null>>(STAMPS, [sessions]);
      return rows.map((row) => ({
        revision: row.revision ?? undefined,
        missing: parsePause(row.missing)?.missing,
      }));
    },
  };
}

function columnsOf(work: Work): [firsts: string[], pasts: string[]] {
  return [work.map(([first]) => first), work.map(([, past]) => past)];
}

/** Reads the column `missing`, which holds the whole pause of a session that was parked while it was stalled. */
function parsePause(stored: string | null): Pause | undefined {
  return stored === null ? undefined : JSON.parse(stored);
}
