import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { value } from "@keelson/session";
import { postgresStore } from "@keelson/storage-postgres";
import pg from "pg";
import { expect, onTestFinished } from "vitest";
import { findPostgres } from "../../../scripts/postgres.mjs";
import { eventually, openRepo, usePostgres } from "./setup.ts";

const SAMPLE = join(import.meta.dirname, "../../keelson/test/formats/samples/0.1.0/postgres.sql");
const { postgres, test } = usePostgres("the migration of a PostgreSQL store");

function storeOfFormat1() {
  const { url } = postgres.server;
  const flags = [
    "--no-psqlrc",
    "--set=ON_ERROR_STOP=1",
    "-c",
    "DROP SCHEMA IF EXISTS keelson CASCADE",
    "-f",
    SAMPLE,
  ];
  execFileSync(join(findPostgres(), "psql"), [...flags, url], { stdio: "pipe" });
  return url;
}

/** A process of 0.1.0 that holds the session "held". It sends that release's statements, to that release's functions. */
async function oldWriter(url) {
  const client = new pg.Client({ connectionString: url, options: "-c search_path=keelson" });
  await client.connect();
  onTestFinished(() => client.end());
  const sql = async (text, ...values) => (await client.query(text, values)).rows;
  const owner = randomUUID();
  const register = (id) =>
    sql("INSERT INTO owners (id, lease) SELECT $1, '1 hour' FROM pg_advisory_lock_shared(lock_key($1))", id);
  const claim = (id) =>
    sql("SELECT * FROM claim_session($1, $2, 'create', $3, 1)", id, [...Buffer.from(id)], owner);
  await register(owner);
  const [{ number }] = await claim("held");
  let seq = 0;
  const commit = async (key) => {
    const writes = JSON.stringify([{ kind: "set", seq: seq + 1, namespace: "keelson.pending", key }]);
    return sql(
      "SELECT commit_writes($1, $2, 1, $3, 'keelson.pending', $4, '{1}') AS stored",
      number,
      owner,
      seq++,
      writes,
    );
  };
  return { sql, owner, number, register, claim, commit };
}

test("a process of 0.1.0 that is still alive can write nothing more", async () => {
  const url = storeOfFormat1();
  const old = await oldWriter(url);
  await old.sql("CREATE TABLE commands (body text)");
  expect(await old.commit("lane/main")).toEqual([{ stored: true }]);

  const repo = await openRepo(url);
  await repo.migrate();
  for (const write of [
    () => old.commit("lane/late"),
    () => old.sql("UPDATE owners SET renewed_at = clock_timestamp() WHERE id = $1", old.owner),
    () => old.register(randomUUID()),
    () => old.sql("INSERT INTO sessions (id, code_points) VALUES ('imported', '{105}')"),
    () => old.sql("DELETE FROM sessions WHERE number = $1 AND owner = $2", old.number, old.owner),
    () => old.sql("INSERT INTO commands VALUES ('send')"),
  ]) {
    await expect(write()).rejects.toThrow("upgrade Keelson");
  }
  expect(await old.claim("other")).toMatchObject([{ outcome: "evicted" }]);
  // Its session is free at once, though its lease had an hour to run.
  expect(await (await repo.open("held")).scanValues(value("keelson.pending"))).toMatchObject([
    { key: "lane/main" },
  ]);
  // What 0.1.0 refuses when it opens a store.
  expect(await old.sql("SELECT version FROM keelson_format")).toEqual([{ version: 2 }]);
});

test("a commit of 0.1.0 that is under way gets its due row, and one that comes behind the migration fails", async () => {
  const url = storeOfFormat1();
  const [old, late] = [
    await oldWriter(url),
    new pg.Client({ connectionString: url, options: "-c search_path=keelson" }),
  ];
  await late.connect();
  onTestFinished(() => late.end());
  const waiting = (count) =>
    eventually(async () =>
      expect(await postgres.sql(url, "SELECT FROM pg_locks WHERE NOT granted")).toHaveLength(count),
    );
  await old.sql("BEGIN");
  await old.commit("lane/main");
  const repo = await openRepo(url);
  const migrating = repo.migrate();
  await waiting(1);
  const claimed = late
    .query("SELECT claim_session('late', '{108}', 'create', $1, 2)", [old.owner])
    .catch((error) => error);
  await waiting(2);
  await old.sql("COMMIT");
  await migrating;
  expect((await claimed).message).toContain("upgrade Keelson");
  expect(await repo.scanIndex({ prefix: "due/0000000000000000/lane/main" })).toMatchObject([
    { sessionId: "held" },
  ]);
});

test("the migration does not deadlock with the sweep of a 0.1.0 worker", async () => {
  const url = storeOfFormat1();
  const old = await oldWriter(url);
  await old.sql("CREATE TABLE commands (body text)");
  // A sweep is one statement, which takes these two tables in this order.
  await old.sql("BEGIN; DELETE FROM commands");
  const repo = await openRepo(url);
  const migrating = repo.migrate();
  await eventually(async () =>
    expect(await postgres.sql(url, "SELECT FROM pg_locks WHERE NOT granted")).toHaveLength(1),
  );
  await Promise.all([old.sql("SELECT evict_dead_owners(NULL); COMMIT"), migrating]);
  expect(await old.sql("SELECT version FROM keelson_format")).toEqual([{ version: 2 }]);
});

test("every pending session gains its rows and is due at once, whatever its names", async () => {
  const url = storeOfFormat1();
  await postgres.sql(
    url,
    `INSERT INTO sessions (id, code_points, last_seq, pending, parked_until)
      SELECT n, ARRAY[0, n], 1, n % 3 > 0, 'infinity' FROM generate_series(1, 1800) n;
    INSERT INTO session_values SELECT number, 1, 'keelson.pending', 'hashed', '["keelson.pending","lane/\\u0000"]', '1'
      FROM sessions WHERE pending AND id <> 'Sample'`,
  );
  const repo = await openRepo(url);
  await repo.migrate();
  const pendingIds = (await repo.list({ pending: true, prefix: "\0" })).map(({ id }) => id);
  expect(pendingIds).toHaveLength(1200);
  const rows = await repo.scanIndex({ prefix: "due/0000000000000000/lane/\0" });
  expect(rows.map(({ sessionId }) => sessionId)).toEqual(pendingIds);
  const states =
    "SELECT DISTINCT last_seq::int, parked_until::text FROM sessions WHERE pending AND id <> 'Sample'";
  expect(await postgres.sql(url, states)).toEqual([{ last_seq: 2, parked_until: "-infinity" }]);
});

test("the delete of a cluster migrates the store first", async () => {
  const store = await postgresStore(storeOfFormat1());
  onTestFinished(() => store.close());
  expect([await store.forceDelete("Sample"), await store.forceDelete("Sample")]).toEqual([
    "deleted",
    "missing",
  ]);
});
