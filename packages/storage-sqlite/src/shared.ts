import type { SharedRow, SharedStore } from "@keelson/session";
import type { Connection } from "./connection.ts";
import { formatOf } from "./migrate.ts";
import { encodeName } from "./names.ts";
import { FORMAT_VERSION } from "./schema.ts";

const GET = "SELECT version, expires_at AS expiresAt, json FROM shared_values WHERE key = ?";
const SET = "INSERT OR REPLACE INTO shared_values VALUES (?, ?, ?, ?)";
const SCAN_ROWS = 200;
const SCAN = `SELECT key, expires_at AS expiresAt, json FROM shared_values
  WHERE key >= ? AND key < ? || x'ff' ORDER BY key LIMIT ${SCAN_ROWS}`;
const SWEEP = `DELETE FROM shared_values
  WHERE rowid IN (SELECT rowid FROM shared_values WHERE expires_at <= ? LIMIT ?)`;

/** The shared values of one file. They are in the same log as the commits, so the next sync flushes them too. */
export function sqliteShared(connection: Connection, migrate: () => Promise<void>): SharedStore {
  const get = (key: string): SharedRow | undefined => {
    const row = connection.sql<Omit<SharedRow, "key">>(GET).get(encodeName(key));
    return row && { key, ...row };
  };
  return {
    read: (keys) =>
      connection.read(() => ({
        rows: formatOf(connection) < FORMAT_VERSION ? [] : keys.flatMap((key) => get(key) ?? []),
      })),
    async swap({ expected, rows, now }) {
      await migrate();
      return connection.write(() => {
        if (expected.some(({ key, version }) => get(key)?.version !== version)) return false;
        for (const { key, version, expiresAt, json } of rows) {
          connection.sql(SET).run(encodeName(key), version, expiresAt, json);
        }
        connection.sql(SWEEP).run(now, 2 * rows.length);
        return true;
      });
    },
    async *scan(prefix) {
      for (let from = prefix; ; ) {
        const rows = await connection.read(() =>
          formatOf(connection) < FORMAT_VERSION
            ? []
            : connection.sql<Omit<SharedRow, "version">>(SCAN).all(from, prefix),
        );
        yield { rows };
        if (rows.length < SCAN_ROWS) return;
        // No stored name has a NUL, so none sorts between a key and this.
        from = `${rows.at(-1)?.key}\x01`;
      }
    },
  };
}
