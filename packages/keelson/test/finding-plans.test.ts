import { sqliteRepo } from "keelson";
import { expect, test as plainTest } from "vitest";
import { checkPostgresPlans, checkSqlitePlans } from "../../../scripts/bench/plans.mjs";
import { fill } from "../../../scripts/bench/tenant-store.mjs";
import { openRepo, usePostgres } from "../../storage-postgres/test/setup.ts";
import { place, withSql } from "../../storage-sqlite/test/setup.ts";

const { postgres, test } = usePostgres("the test of PostgreSQL's query plans", { autovacuum: "off" });

plainTest("SQLite answers runs and list through ranges of its indexes", async () => {
  const { path } = place();
  const size = { sessions: 400, runsEach: 10 };
  const repo = await sqliteRepo(path, { durability: "process" });
  await fill(repo, size).finally(() => repo.close());
  await checkSqlitePlans(path, size);

  withSql(path, (sql) =>
    sql.exec("DROP INDEX sessions_by_activity; CREATE INDEX sessions_by_activity ON sessions (status)"),
  );
  await expect(checkSqlitePlans(path, size)).rejects.toThrow("sessions_by_activity (status=?)");
});

test("PostgreSQL reads about a page for runs and list, with statistics or without", async () => {
  const url = postgres.newUrl();
  const size = { sessions: 400, runsEach: 10 };
  await fill(await openRepo(url, { durability: "process" }), size);
  await checkPostgresPlans(url, size);
  await postgres.sql(url, "ANALYZE");
  await checkPostgresPlans(url, size);

  await postgres.sql(url, "DROP INDEX standings_by_activity");
  await expect(checkPostgresPlans(url, size)).rejects.toThrow("rows were read for list newest first");
});
