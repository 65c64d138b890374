// Checks that a host's cost follows its pending work, not the size of its store. Exits with 1 on a miss.
import { randomBytes } from "node:crypto";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { AgentHarness, createHost, defineTool, Repo, sqliteStore, unwrap } from "keelson";
import { scriptedModels } from "keelson/testing";

const SESSIONS = 50_000;
const PENDING = 100;
const PARKED = 1000;
const MB = 1024 * 1024;
/** Of the 1,000 MB that pass through, this much may stay. Resident memory also counts what the allocator keeps. */
const MAX_LIVE_GROWTH_MB = 20;
const MAX_RESIDENT_GROWTH_MB = 250;

setFlagsFromString("--expose-gc");
const collect = runInNewContext("gc");
const directory = mkdtempSync(join(tmpdir(), "keelson-scale-"));

function check(passed, line) {
  console.log(`${passed ? "ok  " : "MISS"} ${line}`);
  if (!passed) process.exitCode = 1;
}

async function until(what, isDone) {
  const deadline = Date.now() + 300_000;
  while (!(await isDone())) {
    if (Date.now() > deadline) throw new Error(`Gave up waiting until ${what}.`);
    await setTimeout(5);
  }
}

/** A SQLite repo that notes each session it opens, and counts those that are open for writing. */
async function countingRepo(file) {
  const store = await sqliteStore(join(directory, file));
  const counts = { opened: new Set(), writers: 0, mostWriters: 0 };
  const open = store.open.bind(store);
  store.open = async (id, mode, context) => {
    counts.opened.add(id);
    const storage = await open(id, mode, context);
    if (mode === "read") return storage;
    counts.mostWriters = Math.max(counts.mostWriters, ++counts.writers);
    const close = storage.close.bind(storage);
    storage.close = (closing) => close(closing).finally(() => counts.writers--);
    return storage;
  };
  return { repo: new Repo(store), counts };
}

/** Every session holds one exchange, and the pending ones a second message that nothing has answered. */
async function fill(file) {
  const repo = new Repo(await sqliteStore(join(directory, file), { durability: "process" }));
  const models = scriptedModels(["Hello."]);
  const attach = async (id) =>
    (await AgentHarness.create({ session: await repo.open(id, { create: true }), models })).harness;
  const first = await attach("s0");
  unwrap(await first.prompt("Hi."));
  await first.close();
  const records = [];
  for await (const record of repo.export("s0")) records.push(record);
  for (let index = 1; index < SESSIONS; index++) await repo.import(`s${index}`, records);
  const pending = Array.from({ length: PENDING }, (_, index) => `s${index * (SESSIONS / PENDING)}`);
  for (const id of pending) {
    const harness = await attach(id);
    unwrap(await harness.send("Still there?", { drive: false }));
    await harness.close();
  }
  await repo.close();
  return pending;
}

async function start() {
  const pending = await fill("start.db");
  const startedAt = performance.now();
  const { repo, counts } = await countingRepo("start.db");
  let completed = 0;
  const host = createHost({
    repo,
    agent: () => ({ models: scriptedModels(["Yes."]) }),
    onResult: ({ kind }) => kind === "completed" && completed++,
  });
  await until("nothing is pending", async () => (await repo.list({ pending: true })).length === 0);
  const tookMs = Math.round(performance.now() - startedAt);
  await host.close();
  const stored = (await repo.list()).length;
  await repo.close();
  const onlyPending = counts.opened.size === PENDING && pending.every((id) => counts.opened.has(id));
  check(stored === SESSIONS && onlyPending, `start: opened ${counts.opened.size} of ${stored} sessions`);
  check(completed === PENDING, `start: ${completed} runs completed and delivered in ${tookMs} ms`);
}

async function memoryMb() {
  for (let round = 0; round < 3; round++) await setTimeout(200).then(() => collect());
  const { heapUsed, external, rss } = process.memoryUsage();
  return { live: (heapUsed + external) / MB, resident: rss / MB };
}

async function park() {
  const { repo, counts } = await countingRepo("park.db");
  const pay = defineTool({
    name: "pay",
    description: "Pays",
    parameters: { type: "object" },
    approval: true,
    approvalTimeoutMs: 7 * 24 * 3_600_000,
    execute: () => "Paid.",
  });
  const script = ({ messages }) => (messages.length === 1 ? { toolCalls: [{ name: "pay" }] } : "Done.");
  const asked = new Map();
  const host = createHost({
    repo,
    agent: () => ({ models: scriptedModels(script, { model: { contextWindow: 1_000_000 } }), tools: [pay] }),
    onOpen: (harness, id) =>
      harness.events.on("approval_requested", (event) => asked.set(id, event.invocationId)),
  });
  // Each sender goes on waiting for its answer, which must not keep the session in memory either.
  const answers = [];
  const parkUpTo = async (count) => {
    while (answers.length < count) {
      const receipt = unwrap(await host.send(`s${answers.length}`, randomBytes(MB / 2).toString("hex")));
      answers.push(receipt.answer().catch((error) => error));
    }
    await until("all are parked and closed", () => asked.size === count && counts.writers === 0);
  };

  await parkUpTo(1);
  const before = await memoryMb();
  await parkUpTo(1 + PARKED);
  const after = await memoryMb();
  for (const [kind, limit] of [
    ["live", MAX_LIVE_GROWTH_MB],
    ["resident", MAX_RESIDENT_GROWTH_MB],
  ]) {
    const figures = `${before[kind].toFixed(1)} MB before, ${after[kind].toFixed(1)} MB after`;
    check(after[kind] - before[kind] <= limit, `${PARKED} parked: ${kind} memory ${figures}`);
  }
  unwrap(await host.approve("s500", asked.get("s500")));
  check((await answers[500]).kind === "completed", `${PARKED} parked: an approved one completes`);
  await host.close();
  await repo.close();
}

try {
  await park();
  await start();
} finally {
  rmSync(directory, { recursive: true, force: true });
}
