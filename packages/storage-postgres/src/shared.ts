import type { SharedRow, SharedStore } from "@keelson/session";
import type { Database } from "./database.ts";
import { storedName } from "./names.ts";

/** The clock is read after the snapshot is taken, so no row comes from a later time. */
const NOW = "floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint AS now";

const READ = `SELECT ${NOW}, (SELECT coalesce(json_agg(found), '[]') FROM (
  SELECT key, version, expires_at AS "expiresAt", json FROM shared_values WHERE key = ANY ($1)) found) AS rows`;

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
  };
}
