import { createCluster } from "@keelson/cluster";
import { scriptedModels } from "keelson/testing";
import PgBoss from "pg-boss";
import { expect, onTestFinished } from "vitest";
import { eventually, usePostgres } from "../../storage-postgres/test/setup.ts";

const { postgres, test } = usePostgres("the tests of a cluster's routine work", { autovacuum: "off" });

const STORED = 20_000;

/** Each session waits until next week and has a delayed job, an answered command and a result that nobody takes. */
const FILL = `
  INSERT INTO sessions (id, code_points, pending) SELECT 's' || n, ARRAY[n], true FROM generate_series(1, ${STORED}) n;
  INSERT INTO index_rows SELECT number, key, key || chr(1) || id, '', '0' FROM sessions,
    unnest(ARRAY['due/0009999999999999/lane/main', 'due/0000000000000000/result/r']) key;
  INSERT INTO job (name, singleton_key, start_after, keep_until, policy)
    SELECT 'wakes', id, now() + interval '7 days', now() + interval '21 days', 'short' FROM sessions;
  INSERT INTO commands (session, code_points, kind, reply, replied_at)
    SELECT id, code_points, 'send', '{}', now() - CASE WHEN number <= 3 THEN interval '2 hours' ELSE '0' END FROM sessions;
  ANALYZE`;

/** The rows that have been read from the store's tables. A connection reports its share when it ends. */
async function rowsRead(url) {
  const others =
    "SELECT FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";
  await eventually(async () => expect(await postgres.sql(url, others)).toEqual([]));
  const sum = "SELECT sum(seq_tup_read + coalesce(idx_tup_fetch, 0))::int AS count FROM pg_stat_user_tables";
  return (await postgres.sql(url, sum))[0].count;
}

test("a sweep and pg-boss's maintenance read none of what is merely stored", async () => {
  const url = postgres.newUrl();
  await (await createCluster({ url })).close();
  await postgres.sql(url, FILL);
  const before = await rowsRead(url);

  const worker = await createCluster({ url, agent: () => ({ models: scriptedModels([]) }) });
  onTestFinished(() => worker.close());
  const oldest = "SELECT FROM commands WHERE reply IS NOT NULL AND replied_at < now() - interval '1 hour'";
  await eventually(async () => expect(await postgres.sql(url, oldest)).toEqual([]));
  await worker.close();
  // A node starts its first maintenance only after five seconds.
  const boss = new PgBoss({
    connectionString: url,
    schema: new URL(url).searchParams.get("schema"),
    schedule: false,
  });
  await boss.start();
  await boss.maintain();
  await boss.stop({ graceful: false });

  expect((await rowsRead(url)) - before).toBeLessThan(STORED / 20);
  expect(await postgres.sql(url, "SELECT count(*)::int FROM commands")).toEqual([{ count: STORED - 3 }]);
});
