// The workloads of a host: its cost must follow its work, and not the number or size of the sessions that wait.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { AgentHarness, createHost, defineTool, jsonlStore, Repo, sqliteStore, unwrap } from "keelson";
import { scriptedModels } from "keelson/testing";
import { measure } from "./measure.mjs";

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
async function openCounted({ directory, store: kind, durability }) {
  const store = await (kind === "jsonl"
    ? jsonlStore(directory, { durability })
    : sqliteStore(join(directory, "store.db"), { durability }));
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

/** Two sessions are run, and the rest are copies. Half wait for good, and half until next week. */
export async function buildWaiting(job) {
  const { repo } = await openCounted({ ...job, durability: "process" });
  for (const { name } of tools) {
    const session = await repo.create({ id: `${name}0` });
    const { harness } = await AgentHarness.create({ session, ...agentFor(name) });
    assert.equal(unwrap(await harness.prompt("Go")).reason, "approval");
    await harness.close();
    const records = [];
    for await (const record of repo.export(session.id)) records.push(record);
    for (let index = 1; index < job.plan.sessions / tools.length; index++)
      await repo.import(`${name}${index}`, records);
  }
  await repo.close();
}

/** From opening the store until the host's first scan is over, and then what it uses while nothing happens. */
export async function startOnWaiting(job) {
  let opened;
  let host;
  const errors = [];
  const { wallMs } = await measure(async () => {
    opened = await openCounted(job);
    host = createHost({
      repo: opened.repo,
      agent: () => agentFor("pay"),
      onError: (error) => errors.push(error),
    });
    await until("the first scan is over", () => opened.counts.scans > 0);
  });
  const idle = await measure(() => setTimeout(IDLE_MS));
  const { repo, counts } = opened;
  const { opens, scans } = counts;
  assert.ok(scans >= 2, "The host did not scan while it idled");
  assert.equal((await repo.list({ pending: true })).length, job.plan.sessions);
  assert.equal(unwrap(await host.send("new", "Go")).duplicate, false);
  await host.close();
  await repo.delete("new");
  await repo.close();
  assert.deepEqual(errors, []);
  return { wallMs, opens, idleCpuPercent: (100 * idle.cpuMs) / idle.wallMs };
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
