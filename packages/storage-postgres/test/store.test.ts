import { inspect } from "node:util";
import { Repo, value, write } from "@keelson/session";
import { postgresRepo, postgresStore } from "@keelson/storage-postgres";
import { expect } from "vitest";
import { eventually, openRepo, usePostgres } from "./setup.ts";

const { postgres, test } = usePostgres("the tests of the PostgreSQL store", { autovacuum: "off" });
const RESULT = value("keelson.result", "run");
const APP = value<number>("app");
const range = (count) => Array.from({ length: count }, (_, index) => index);

test("several repos can make one store at once", async () => {
  const url = postgres.newUrl();
  const repos = await Promise.all(range(6).map(() => openRepo(url)));
  await Promise.all(repos.map((repo, index) => repo.create({ id: `s${index}` })));
  expect(await repos[0].list()).toHaveLength(6);
  expect(await postgres.sql(url, "SELECT version FROM keelson_format")).toEqual([{ version: 2 }]);
});

test("a missing store is not made when create is false, and a newer one is refused", async () => {
  const url = postgres.newUrl();
  await expect(postgresRepo(url, { create: false })).rejects.toMatchObject({ name: "StoreNotFound" });
  expect(await postgres.sql(url, "SELECT current_schema()")).toEqual([{ current_schema: null }]);
  await openRepo(`${url}\r\n`);
  await postgres.sql(url, "UPDATE keelson_format SET version = 3");
  await expect(postgresRepo(url)).rejects.toMatchObject({ name: "FormatTooNew" });
});

test("a schema with other tables, and a database that is not UTF-8, are refused", async () => {
  const { url } = postgres.server;
  await postgres.sql(url, "CREATE TABLE public.sessions (id text)");
  await expect(postgresRepo(url, { schema: "public" })).rejects.toThrow(/holds other tables/);
  await postgres.sql(url, "CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0");
  await expect(postgresRepo(url.replace(/postgres$/, "latin"))).rejects.toThrow(/LATIN1/);
});

test("a role needs only a schema of its own, which other roles cannot read", async () => {
  const { url } = postgres.server;
  await postgres.sql(
    url,
    "CREATE ROLE app LOGIN PASSWORD 'p/w'; CREATE ROLE other LOGIN PASSWORD 'x'; CREATE SCHEMA own AUTHORIZATION app",
  );
  const as = (login) => `${url.replace(/\/\/.*@/, `//${login}@`)}?schema=own`;
  await (await (await openRepo(as("app:p%2Fw"))).create()).setValue(APP, 1);
  await expect(postgres.sql(as("other:x"), "SELECT FROM own.entries")).rejects.toThrow(/permission denied/);
});

test.each([
  ["a wrong password", (url) => url.replace(/:\w+@/, ":hunter2@"), /password authentication failed/],
  [
    "a password as a parameter",
    (url) => `${url.replace(/:\w+@/, "@")}?password=hunter2`,
    /authentication failed/,
  ],
  ["a slash in the password", (url) => url.replace(/:\w+@/, ":12/hunter2@"), /percent-encode/],
  ["a hash in the password", (url) => url.replace(/:\w+@/, ":12#hunter2@"), /percent-encode/],
  ["a bad port", (url) => url.replace(/:\w+@(.*):\d+/, ":hunter2@$1:port"), /not a PostgreSQL URL/],
  ["another scheme", (url) => url.replace(/.*@/, "mysql://a:hunter2@"), /not a PostgreSQL URL/],
  ["a missing certificate", (url) => `${url}?sslrootcert=absent.pem`, /absent.pem/],
  ["a missing database", (url) => `${url}x`, /"postgresx" does not exist/],
  ["a schema that is not a plain name", (url) => `${url}?schema=a"b`, /Use up to 40/],
])("%s is named, and the password is not", async (_, change, expected) => {
  const error = await postgresRepo(change(postgres.server.url)).catch((thrown) => thrown);
  expect(error.message).toMatch(expected);
  expect(inspect(error, { depth: 9 })).not.toMatch(new RegExp(`hunter2|${postgres.server.password}`));
});

test("many sessions share the pool, and views that fill theirs hold no writer back", async () => {
  const url = `${postgres.newUrl()}&application_name=shared`;
  const repo = await openRepo(url, { poolSize: 2 });
  const sessions = await Promise.all(range(40).map((index) => repo.create({ id: `s${index}` })));
  const views = [await repo.open("s0", { readOnly: true }), await repo.open("s1", { readOnly: true })];
  const waiting = repo.open("s2", { readOnly: true });
  await Promise.all(sessions.map((session) => session.setValue(APP, 1)));
  const connections =
    "SELECT FROM pg_stat_activity WHERE application_name = 'shared' AND pid <> pg_backend_pid()";
  expect((await postgres.sql(url, connections)).length).toBeOneOf([1 + 2 + 1, 2 + 2 + 1]);
  await views[0].close();
  expect(await (await waiting).getValue(APP)).toBe(1);
});

test("forks and copies that outnumber the connections all finish", async () => {
  const repo = await openRepo(postgres.newUrl(), { poolSize: 1 });
  await (await repo.create({ id: "s" })).setValue(APP, 1);
  await Promise.all(
    range(4).flatMap((index) => [repo.import(`copy${index}`, repo.export("s")), repo.fork("s")]),
  );
  expect(await repo.list()).toHaveLength(9);
});

test.for(["an empty store", "statistics of short sessions"])(
  "a statement that was planned on %s still reads only the rows that it needs",
  async (start) => {
    const url = `${postgres.newUrl()}&application_name=counted`;
    const store = await postgresStore(url, { poolSize: 1 });
    const repo = new Repo(store);
    const session = await repo.create({ id: "s" });
    const entry = (n) =>
      write.entry({
        id: `e${n}`,
        parentId: n ? `e${n - 1}` : null,
        timestamp: 0,
        type: "custom",
        customType: "t",
      });
    const use = async (n) => {
      await session.commit([entry(n), write.set(value("app", `k${n}`), n)]);
      await session.getEntry(`e${n}`);
      await session.scanBranch({ from: `e${n}`, limit: 3 });
      await session.scanEntries({ cursor: 2, limit: 3 });
      await session.scanValues(value("app", `k${n}`));
      await repo.list({ cursor: "other5", limit: 3 });
      await repo.list({ pending: true });
      await store.glance("s").getValue(RESULT);
    };
    const rowsRead = async () => {
      await store.database.query("SELECT pg_stat_force_next_flush()");
      const text = `SELECT sum(idx_tup_fetch + seq_tup_read)::int AS count FROM pg_stat_user_tables
      WHERE schemaname = current_schema()`;
      return (await store.database.query(text))[0].count;
    };
    await session.setValue(RESULT, { finalEntryId: "e1999" });
    if (start !== "an empty store") {
      await store.database.query(`INSERT INTO entries SELECT -n, n, md5(n::text), NULL, 'custom', 't', repeat('x', 300)
      FROM generate_series(1, 200) n; ANALYZE`);
    }
    await use(0);
    await session.commit(range(2000).flatMap((n) => [entry(n + 1), write.set(value("app", `k${n + 1}`), n)]));
    await store.database.query(`INSERT INTO sessions (id, code_points)
    SELECT 'z' || n, ARRAY[122, 1000 + n] FROM generate_series(1, 2000) n`);
    const before = await rowsRead();
    await use(2001);
    const read = (await rowsRead()) - before;
    await repo.close();
    expect(read).toBeGreaterThan(0);
    expect(read).toBeLessThan(100);
    const open =
      "SELECT FROM pg_stat_activity WHERE application_name = 'counted' AND pid <> pg_backend_pid()";
    await eventually(async () => expect(await postgres.sql(url, open)).toEqual([]));
  },
);
