import type { SharedRow, SharedStore } from "@keelson/session";
import type { Database } from "./database.ts";
import { storedName, storedRange } from "./names.ts";

/** The clock is read after the snapshot is taken, so no row comes from a later time. */
const NOW = "floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint AS now";

const READ = `SELECT ${NOW}, (SELECT coalesce(json_agg(found), '[]') FROM (
  SELECT key, version, expires_at AS "expiresAt", json FROM shared_values WHERE key = ANY ($1)) found) AS rows`;

const SCAN_ROWS = 200;
const SCAN = `SELECT ${NOW}, (SELECT coalesce(json_agg(found ORDER BY key), '[]') FROM (
  SELECT key, expires_at AS "expiresAt", json FROM shared_values
  WHERE key >= $1 AND key < $2 ORDER BY key LIMIT ${SCAN_ROWS}) found) AS rows`;

/** The shared values of one schema, with the server's time, which is the same for every node. */
export function postgresShared(
  database: Database,
  format: { isMigrated(): Promise<boolean>; migrate(): Promise<void> },
): SharedStore {
  type Read = { now: number; rows: SharedRow[] };
  return {
    async read(keys) {
      const names = new Map(keys.map((key) => [storedName(key), key]));
      const [{ now, rows }] = (await ((await format.isMigrated())
        ? database.queryPatiently(READ, [[...names.keys()]])
        : database.queryPatiently(`SELECT ${NOW}, '[]'::json AS rows`))) as [Read];
      return { now, rows: rows.map((row) => ({ ...row, key: names.get(row.key) as string })) };
    },
    async swap({ expected, rows, now }) {
      await format.migrate();
      const [row] = await database.queryPatiently<{ stored: boolean }>(
        "SELECT swap_shared($1, $2, $3, $4) AS stored",
        [
          expected.map(({ key }) => storedName(key)),
          expected.map(({ version }) => version ?? null),
          JSON.stringify(rows.map((row) => ({ ...row, key: storedName(row.key) }))),
          now,
        ],
      );
      return row?.stored === true;
    },
    async *scan(prefix) {
      if (!(await format.isMigrated())) return;
      for (let [from, end] = storedRange(prefix); ; ) {
        const [page] = (await database.queryPatiently(SCAN, [from, end])) as [Read];
        yield page;
        if (page.rows.length < SCAN_ROWS) return;
        // Text cannot hold a NUL, so no key sorts between the last and this.
        from = `${page.rows.at(-1)?.key}\x01`;
      }
    },
  };
}
