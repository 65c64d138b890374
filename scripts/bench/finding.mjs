// Builds a store of a million runs, and times pages of `runs` and of `list` on it. It fails if one takes 20 ms, or if a
// query's plan goes through more of the store than its page needs.
//
//   npm run finding [-- sqlite|postgres|all [RUNS]]
import assert from "node:assert/strict";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { postgresRepo } from "@keelson/storage-postgres";
import { sqliteRepo } from "keelson";
import pg from "pg";
import { startPostgres } from "../postgres.mjs";
import { checkPostgresPlans, checkSqlitePlans } from "./plans.mjs";
import { fill, PAGE, questionsOf, TURNS } from "./tenant-store.mjs";

const TARGET_MS = 20;
/** A prefix that matches no more than this is held to the time too. */
const FEW_MATCHES = 1000;
const RUNS_EACH = 50;

const BACKENDS = {
  async sqlite() {
    const directory = mkdtempSync(join(tmpdir(), "keelson-finding-"));
    const path = join(directory, "store.db");
    return {
      open: (options) => sqliteRepo(path, options),
      checkPlans: (size) => checkSqlitePlans(path, size),
      remove: () => rmSync(directory, { recursive: true }),
    };
  },
  async postgres() {
    // These only make the store quicker to build.
    const { url, remove } = await startPostgres({
      fsync: "off",
      full_page_writes: "off",
      max_wal_size: "4GB",
    });
    /** What autovacuum does within a minute. */
    async function settle() {
      const client = new pg.Client(url);
      await client.connect();
      await client.query("ANALYZE");
      await client.end();
    }
    return {
      open: (options) => postgresRepo(url, options),
      settle,
      checkPlans: (size) => checkPostgresPlans(url, size),
      remove,
    };
  },
};

async function measure(backend, size) {
  const startedAt = performance.now();
  const builder = await backend.open({ durability: "process" });
  await fill(builder, size).finally(() => builder.close());
  await backend.settle?.();
  console.log(`Built in ${((performance.now() - startedAt) / 1000).toFixed(1)} s.\n`);

  const repo = await backend.open();
  const slow = [];
  console.log(
    `| A page of up to ${PAGE} | Items | First, ms | Median of ${TURNS}, ms | Worst, ms | CPU here, ms |`,
  );
  console.log("| --- | --: | --: | --: | --: | --: |");
  for (const [name, { ask, matches }] of Object.entries(await questionsOf(repo, size))) {
    const times = [];
    let most = 0;
    const cpu = process.cpuUsage();
    for (let turn = 0; turn < TURNS; turn++) {
      const askedAt = performance.now();
      const { length } = await ask(turn);
      times.push(performance.now() - askedAt);
      assert.ok(length > 0, `Nothing was found for: ${name}`);
      most = Math.max(most, length);
    }
    const { user, system } = process.cpuUsage(cpu);
    const medianMs = times.toSorted((a, b) => a - b)[TURNS >> 1];
    const figures = [times[0], medianMs, Math.max(...times), (user + system) / 1000 / TURNS];
    console.log(`| ${name} | ${most} | ${figures.map((ms) => ms.toFixed(1)).join(" | ")} |`);
    if (medianMs >= TARGET_MS && matches <= FEW_MATCHES) slow.push(name);
  }
  await repo.close();
  await backend.checkPlans(size);
  console.log("\nEvery plan goes through an index, and reads no more than its page or its prefix needs.");
  return slow;
}

const [only = "all", given = "1000000"] = process.argv.slice(2);
const size = { sessions: Math.ceil(Number(given) / RUNS_EACH), runsEach: RUNS_EACH };
if (!(only === "all" || Object.hasOwn(BACKENDS, only)) || !(Number(given) >= 20_000)) {
  console.error("Usage: npm run finding [-- sqlite|postgres|all [RUNS]], with at least 20000 runs.");
  process.exit(2);
}
for (const name of only === "all" ? Object.keys(BACKENDS) : [only]) {
  console.log(`\n${name}: ${size.sessions * RUNS_EACH} runs in ${size.sessions} sessions`);
  const backend = await BACKENDS[name]();
  const slow = await measure(backend, size).finally(backend.remove);
  if (slow.length === 0) continue;
  console.error(`These took ${TARGET_MS} ms or more: ${slow.join("; ")}.`);
  process.exitCode = 1;
}
