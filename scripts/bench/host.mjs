// The workloads of a host: its cost must follow its work, and not the number or size of the sessions that wait.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import Database from "better-sqlite3";
import { AgentHarness, createHost, defineTool, Repo, readSnapshots, sqliteStore, unwrap } from "keelson";
import { scriptedModels } from "keelson/testing";
import { measure, watchStalls } from "./measure.mjs";

/** Two scans at the default interval, and no third. */
const IDLE_MS = 10_500;
const WEEK_MS = 7 * 24 * 3_600_000;

const gated = (name, more) =>
  defineTool({
    name,
    description: name,
    parameters: { type: "object" },
    approval: true,
    execute: () => "Paid.",
    ...more,
  });
const tools = [gated("pay"), gated("hold", { approvalTimeoutMs: WEEK_MS })];

/** An agent that calls this tool, and then answers. */
const agentFor = (name) => ({
  tools,
  models: scriptedModels(({ messages }) => (messages.length === 1 ? { toolCalls: [{ name }] } : "Done."), {
    model: { contextWindow: 1_000_000 },
  }),
});

/** A repo that counts the sessions it opens, in any mode, and those that are open for writing. */
async function openCounted({ directory }) {
  const store = await sqliteStore(join(directory, "store.db"));
  const counts = { opens: 0, writers: 0, scans: 0 };
  const [open, scanIndex] = [store.open.bind(store), store.scanIndex.bind(store)];
  store.scanIndex = (...args) => scanIndex(...args).finally(() => counts.scans++);
  store.open = async (id, mode, context) => {
    counts.opens++;
    const storage = await open(id, mode, context);
    if (mode === "read") return storage;
    counts.writers++;
    const close = storage.close.bind(storage);
    storage.close = (closing) => close(closing).finally(() => counts.writers--);
    return storage;
  };
  return { repo: new Repo(store), counts };
}

async function until(what, isDone) {
  const deadline = Date.now() + 300_000;
  while (!isDone()) {
    assert.ok(Date.now() < deadline, `Gave up waiting until ${what}.`);
    await setTimeout(1);
  }
}

/** Two sessions are run, and the rest are copies of their rows. Half wait for good, and half until next week. */
export async function buildWaiting(job) {
  const { repo } = await openCounted(job);
  for (const { name } of tools) {
    const session = await repo.create({ id: name });
    const { harness } = await AgentHarness.create({ session, ...agentFor(name) });
    assert.equal(unwrap(await harness.prompt("Go")).reason, "approval");
  }
  await repo.close();
  const db = new Database(join(job.directory, "store.db"));
  const copy = (table, key = "session", changed = {}) => {
    const columns = db
      .pragma(`table_info(${table})`)
      .map(({ name }) => (name === key ? "copies.number" : (changed[name] ?? `t.${name}`)));
    return `INSERT INTO ${table} SELECT ${columns} FROM copies CROSS JOIN ${table} t ON t.${key} = source;`;
  };
  db.exec(`BEGIN;
    CREATE TEMP TABLE copies AS
      WITH RECURSIVE counter (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n + 1 < ${job.plan.sessions / 2})
      SELECT number + 2 * n AS number, number AS source, id AS source_id, n
      FROM counter CROSS JOIN sessions;
    ${copy("sessions", "number", { id: "source_id || n" })}
    ${["entries", "usage", "session_values", "list_items"].map((table) => copy(table)).join("\n")}
    INSERT INTO index_rows SELECT place || n, json FROM copies CROSS JOIN index_rows ON place GLOB '*' || char(1) || source_id;
    COMMIT;`);
  db.close();
}

/** From opening the store until the host's first scan is over, and then what it uses while nothing happens. */
export async function startOnWaiting(job) {
  let opened;
  let host;
  const errors = [];
  const duringStart = watchStalls();
  const { wallMs } = await measure(async () => {
    opened = await openCounted(job);
    host = createHost({
      repo: opened.repo,
      agent: () => agentFor("pay"),
      onError: (error) => errors.push(error),
    });
    await until("the first scan is over", () => opened.counts.scans > 0);
  });
  const startStallMs = duringStart();
  const idle = await measure(() => setTimeout(IDLE_MS));
  // Watching takes CPU time of its own, so it gets another scan.
  const duringScan = watchStalls();
  await setTimeout(IDLE_MS / 2);
  const stallMs = Math.max(startStallMs, duringScan());
  const { repo, counts } = opened;
  const { opens, scans } = counts;
  assert.ok(scans >= 2, "The host did not scan while it idled");
  assert.equal((await repo.list({ pending: true })).length, job.plan.sessions);
  assert.equal((await repo.scanIndex({ prefix: "due/" })).length, job.plan.sessions / 2);
  const view = await repo.open("hold7", { readOnly: true });
  assert.equal((await readSnapshots(view, { now: Date.now() }))[0].operation.status, "waiting");
  await host.close();
  await repo.close();
  assert.deepEqual(errors, []);
  return { wallMs, opens, stallMs, idleCpuPercent: (100 * idle.cpuMs) / idle.wallMs };
}

/** Sessions of 1 MB come to wait for approval. Each sender goes on waiting for its answer. */
export async function park(job) {
  const { repo, counts } = await openCounted(job);
  const asked = new Map();
  const host = createHost({
    repo,
    agent: () => agentFor("hold"),
    onOpen: (harness, id) =>
      harness.events.on("approval_requested", (event) => asked.set(id, event.invocationId)),
  });
  const answers = [];
  const memoryWith = async (count) => {
    while (answers.length < count) {
      const receipt = unwrap(await host.send(`s${answers.length}`, randomBytes(2 ** 19).toString("hex")));
      answers.push(receipt.answer().catch((error) => error));
    }
    await until("all are waiting and closed", () => asked.size === count && counts.writers === 0);
    for (let round = 0; round < 3; round++) await setTimeout(200).then(() => globalThis.gc());
    return process.memoryUsage();
  };
  const before = await memoryWith(1);
  const after = await memoryWith(1 + job.plan.sessions);
  unwrap(await host.approve("s1", asked.get("s1")));
  assert.equal((await answers[1]).kind, "completed");
  await host.close();
  await repo.close();
  return {
    liveGrowthBytes: after.heapUsed + after.external - before.heapUsed - before.external,
    residentGrowthBytes: after.rss - before.rss,
  };
}
