import { INDEX_NAMESPACE, indexPlace, PENDING_NAMESPACE, StoreCorrupt, StoreFailed } from "@keelson/session";
import type { Connection } from "./connection.ts";
import { findStanding } from "./listing.ts";
import { formatOf } from "./migrate.ts";
import { decodeName } from "./names.ts";
import { openFile } from "./open-file.ts";
import { CONTENT_TABLES } from "./schema.ts";

const MAX_PER_RULE = 100;

/** Each rule selects the session and the `seq` of the rows that break it. */
const rules = (lastSeq: string): { problem: string; query: string }[] => [
  ...CONTENT_TABLES.flatMap((table) => [
    {
      problem: `a row of ${table} is not JSON`,
      query: `SELECT session, seq FROM ${table} WHERE NOT json_valid(json)`,
    },
    {
      problem: `a row of ${table} is later than the session's last_seq`,
      query: `SELECT session, seq FROM ${table} AS content JOIN sessions ON number = session
        WHERE sessions.id IS NOT NULL AND seq > ${lastSeq}`,
    },
    {
      problem: `rows of ${table} belong to no session`,
      query: `SELECT session, min(seq) AS seq FROM ${table}
        WHERE session NOT IN (SELECT number FROM sessions) GROUP BY session`,
    },
  ]),
  {
    problem: "an entry's parent is missing, or is not older than it",
    query: `SELECT session, seq FROM entries AS child WHERE parent_id IS NOT NULL AND NOT EXISTS (
      SELECT 1 FROM entries WHERE session = child.session AND id = child.parent_id AND seq < child.seq)`,
  },
  {
    problem: "the session's pending flag disagrees with its values",
    query: `SELECT number AS session, ${lastSeq} AS seq FROM sessions WHERE pending != EXISTS (
      SELECT 1 FROM session_values WHERE session = number AND namespace = '${PENDING_NAMESPACE}')`,
  },
];

/** SQLite's check of the file's pages and indexes, then Keelson's rules for its rows. */
export async function checkFile(path: string): Promise<string[]> {
  let connection: Connection | undefined;
  try {
    connection = await openFile(path, false);
    // A view, since a plain read this long would keep the writers waiting.
    const view = await connection.view();
    return await view.read(() => findProblems(view)).finally(() => view.close());
  } catch (error) {
    // Once the file is open, a query that fails is a finding too, such as a table that was dropped.
    if (error instanceof StoreCorrupt || (connection && error instanceof StoreFailed)) return [error.message];
    throw error;
  } finally {
    await connection?.closeStore();
  }
}

function findProblems(connection: Connection): string[] {
  const report = connection.sql<string>("PRAGMA integrity_check").pluck().all();
  if (report[0] !== "ok") {
    return report.flatMap((text) => text.split("\n")).map((line) => `${connection.path}: ${line}`);
  }
  if (formatOf(connection) === 1) return checkRules(connection, "last_seq");
  return [...checkRules(connection, "latest_seq"), ...checkIndex(connection), ...checkStandings(connection)];
}

function checkRules(connection: Connection, lastSeq: string): string[] {
  return rules(lastSeq).flatMap(({ problem, query }) =>
    connection
      .sql<{ session: number; seq: number; id: string | null }>(
        // A session without an id is on its way in or out, and need not be whole.
        `SELECT session, seq, id FROM (${query}) LEFT JOIN sessions ON number = session
          WHERE number IS NULL OR id IS NOT NULL LIMIT ${MAX_PER_RULE}`,
      )
      .all()
      .map(({ session, seq, id }) => {
        const name = id === null ? `number ${session}` : JSON.stringify(decodeName(id));
        return `${connection.path}: session ${name}, seq ${seq}: ${problem}`;
      }),
  );
}

/** `index_rows` must be a copy of the values in the index's namespace. */
function checkIndex(connection: Connection): string[] {
  const values = connection.stream<{ id: string; seq: number; key: string; json: string }>(
    "SELECT id, seq, key, json FROM sessions JOIN session_values ON session = number AND namespace = ? WHERE id IS NOT NULL",
    INDEX_NAMESPACE,
  );
  const problems: string[] = [];
  let strays = Number(connection.sql("SELECT count(*) FROM index_rows").pluck().get());
  for (const { id, seq, key, json } of values) {
    const place = indexPlace(decodeName(key), decodeName(id));
    const copy = connection.sql("SELECT json FROM index_rows WHERE place = ?").pluck().get(place);
    if (copy !== undefined) strays--;
    if (copy === json || problems.length >= MAX_PER_RULE) continue;
    problems.push(
      `session ${JSON.stringify(decodeName(id))}, seq ${seq}: index_rows has no copy of this value`,
    );
  }
  if (strays > 0) problems.push(`index_rows has rows that no session holds (${strays})`);
  return problems.map((problem) => `${connection.path}: ${problem}`);
}

/** What a listing says of each session must follow from its values. */
function checkStandings(connection: Connection): string[] {
  const sessions = connection.stream<{ number: number; id: string; status: string; failed: number }>(
    "SELECT number, id, status, failed FROM sessions WHERE id IS NOT NULL",
  );
  const problems: string[] = [];
  for (const { number, id, status, failed } of sessions) {
    const found = findStanding(connection, number);
    if (found.status === status && Number(found.lastRunFailed) === failed) continue;
    const problem = `session ${JSON.stringify(decodeName(id))}: its listed status disagrees with its values`;
    if (problems.push(`${connection.path}: ${problem}`) >= MAX_PER_RULE) break;
  }
  return problems;
}
