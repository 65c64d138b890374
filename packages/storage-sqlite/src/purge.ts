import { setImmediate } from "node:timers/promises";
import { type Connection, whenFree } from "./connection.ts";
import { takeLock } from "./lock.ts";
import { QUERIES } from "./queries.ts";
import { CONTENT_TABLES } from "./schema.ts";

const BATCH_ROWS = 500;

/** Removes the content of a session that has no id, in short transactions so that other writers get their turn. */
export async function purge(connection: Connection, number: number): Promise<void> {
  const removeSome = () => {
    if (!connection.sql(QUERIES.isUnnamed).get(number)) return false;
    let removed = 0;
    for (const table of CONTENT_TABLES) {
      removed += connection
        .sql(`DELETE FROM ${table} WHERE session = ? LIMIT ?`)
        .run(number, BATCH_ROWS).changes;
    }
    if (removed < BATCH_ROWS) connection.sql(QUERIES.removeUnfinished).run(number);
    return removed >= BATCH_ROWS;
  };
  while (await connection.write(removeSome)) await setImmediate();
}

/** Removes the imports whose process died: they have no id and no holder. */
export async function purgeAbandoned(connection: Connection): Promise<void> {
  const numbers = await connection.read(() => connection.sql<number>(QUERIES.listUnfinished).pluck().all());
  for (const number of numbers) {
    const release = await whenFree(connection.path, () => takeLock(connection.path, number));
    if (release) await purge(connection, number).finally(release);
  }
}
