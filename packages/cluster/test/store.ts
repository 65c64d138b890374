import { unwrap } from "keelson";
import pg from "pg";
import { expect, onTestFinished } from "vitest";
import { eventually } from "../../storage-postgres/test/setup.ts";
import { join } from "./support.ts";

/** A new store, and SQL beside it. The tests poll, so they keep one connection. */
export async function newStore(postgres) {
  const url = postgres.newUrl();
  const options = `-c search_path=${new URL(url).searchParams.get("schema")}`;
  const client = new pg.Client({ connectionString: url, options });
  await client.connect();
  onTestFinished(() => client.end());
  return { url, sql: async (text) => (await client.query(text)).rows };
}

export const released = (sql) =>
  eventually(async () => expect(await sql("SELECT FROM sessions WHERE owner IS NOT NULL")).toEqual([]));

/** Resolves with what the session waits for, once no worker holds it. */
export const parked = (sql, node) =>
  eventually(async () => {
    const watch = await node.watch("s");
    watch.unsubscribe();
    expect(watch.snapshot.operation.status).toBe("waiting");
    await released(sql);
    return watch.snapshot.operation.waits;
  });

/** Has a worker apply a call and leave before its reply is stored, and gives the reply of the one that takes over. */
export async function throughTakeover({ url, sql }, options, call) {
  await sql(`CREATE OR REPLACE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''disk full''; END';
     CREATE TRIGGER fail BEFORE UPDATE OF reply ON commands FOR EACH ROW EXECUTE FUNCTION fail()`);
  const reply = call();
  await eventually(() => expect(options.worker.errors).not.toEqual([]));
  await options.worker.close({ timeoutMs: 0 });
  await sql("DROP TRIGGER fail ON commands; UPDATE last_sweep SET at = '-infinity'");
  options.worker = await join(url, { agent: options.agent });
  return unwrap(await reply);
}
