// Puts a host under one kind of load, and prints for each phase the longest stall of the event loop and the CPU time.
//
//   node scripts/bench/stalls.mjs sqlite|jsonl|postgres|cluster LOAD [SESSIONS] [STORE]
//
// STORE is a directory or a URL to use in place of a temporary store. One that has sessions is not filled again.
import assert from "node:assert/strict";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setImmediate, setTimeout } from "node:timers/promises";
import { createCluster } from "@keelson/cluster";
import { postgresRepo } from "@keelson/storage-postgres";
import { AgentHarness, createHost, defineTool, jsonlRepo, sqliteRepo, unwrap } from "keelson";
import { scriptedModels } from "keelson/testing";
import { startPostgres } from "../postgres.mjs";
import { measure, watchStalls } from "./measure.mjs";

const [backend, load, sessions = "10000", given] = process.argv.slice(2);
const ids = Array.from({ length: Number(sessions) }, (_, index) => `s${index}`);
const IDLE_MS = 16_000;
const WEEK_MS = 7 * 24 * 3_600_000;

const pay = defineTool({
  name: "pay",
  description: "pay",
  parameters: { type: "object" },
  approval: true,
  approvalTimeoutMs: WEEK_MS,
  execute: () => "Paid.",
});
const look = defineTool({
  ...pay,
  name: "look",
  approval: undefined,
  approvalTimeoutMs: undefined,
  replay: "safe",
});
const agentWith = (script, tools = [pay, look]) => ({ tools, models: scriptedModels(script) });
const calling = (name, turns) => (request) =>
  request.messages.length < 2 * turns ? { toolCalls: [{ name }] } : "Done.";

const counts = { results: 0, errors: 0, agents: 0 };
const waiting = (harness) => harness.prompt("Go");
const due = (harness) => harness.send("Go", { drive: false });

const LOADS = {
  /** Sessions wait until next week. */
  async waiting() {
    await fill(waiting);
    const host = await start();
    await idle();
    await phase("100 messages", async () => {
      for (const id of ids.slice(0, 100))
        await unwrap(await host.send(`new-${Date.now()}-${id}`, "Go")).answer();
    });
    return host;
  },
  /** All are due at once. */
  async due() {
    await fill(due);
    const host = await start();
    await phase("work", () => until(() => counts.results >= ids.length));
    return host;
  },
  /** Each has a result that `onResult` refuses. */
  async refused() {
    await fill(
      (harness) => harness.prompt("Go"),
      () => "Done.",
    );
    return stall({ onResult: () => assert.fail("The webhook is down.") });
  },
  /** Each needs a tool that the agent lacks. */
  async blocked() {
    await fill(async (harness) => harness.approve(unwrap(await waiting(harness)).approvals[0].invocationId));
    return stall({ agent: () => agentWith(() => "Done.", []) });
  },
  /** Each is due, and another repo holds it. */
  async held() {
    await fill(due);
    const other = await openRepo();
    for (const id of ids) await other.open(id);
    const host = await start();
    await idle();
    await host.close();
    await other.close();
    return host;
  },
  /** Each has a watcher. */
  async watched() {
    await fill(waiting);
    const host = await start();
    await phase("watch", async () => {
      for (const id of ids) (await host.watch(id)).start(() => {});
    });
    await idle();
    return host;
  },
  /** All get a message at once, and the model takes no time over 20 turns. */
  async busy() {
    const host = await start({ agent: () => agentWith(calling("look", 20)) });
    await phase("work", async () => {
      const answers = [];
      for (const id of ids) {
        answers.push(host.send(id, "Go").then((sent) => unwrap(sent).answer()));
        // Requests come from sockets, some in each turn.
        if (answers.length % 50 === 0) await setImmediate();
      }
      for (const { kind } of await Promise.all(answers)) assert.equal(kind, "completed");
    });
    return host;
  },
};

async function stall(options) {
  const host = await start(options);
  await phase("first tries", () => until(() => counts.errors >= ids.length));
  await phase("a message", async () => unwrap(await host.send("new", "Go")).answer());
  await idle();
  return host;
}

const idle = () => phase(`${IDLE_MS / 1000} s`, () => setTimeout(IDLE_MS));

async function until(isDone) {
  while (!isDone()) await setTimeout(20);
}

async function phase(name, work) {
  const stop = watchStalls();
  const { wallMs, cpuMs } = await measure(work);
  const figures = { stallMs: stop(), wallMs, cpuMs, ...counts };
  const shown = Object.entries(figures).map(([key, value]) => `${key} ${Math.round(value)}`);
  console.log(`${backend} ${load} ${ids.length}, ${name}: ${shown.join(", ")}`);
}

function openRepo(options) {
  if (backend === "sqlite") return sqliteRepo(join(place, "store.db"), options);
  return backend === "jsonl" ? jsonlRepo(place, options) : postgresRepo(place, options);
}

/** Runs one session, and makes the others copies of it. */
async function fill(work, script = calling("pay", 1)) {
  const repo = await openRepo({ durability: "process" });
  if ((await repo.revisions([ids.at(-1)]))[0] === undefined) {
    const session = await repo.create({ id: ids[0] });
    const { harness } = await AgentHarness.create({ session, ...agentWith(script), outbox: true });
    await work(harness);
    await harness.close();
    const records = [];
    for await (const record of repo.export(ids[0])) records.push(record);
    for (const id of ids.slice(1)) await repo.import(id, records);
  }
  await repo.close();
}

let repo;
async function start({ agent = () => agentWith(() => "Done."), ...more } = {}) {
  const options = {
    agent() {
      counts.agents++;
      return agent();
    },
    onResult: () => counts.results++,
    onError: () => counts.errors++,
    ...more,
  };
  let host;
  await phase("start", async () => {
    if (backend === "cluster") host = await createCluster({ url: place, ...options });
    else {
      repo = await openRepo();
      host = createHost({ repo, ...options });
      await repo.scanIndex({ limit: 1 });
    }
  });
  return host;
}

assert.ok(load in LOADS, `Name a backend and one of these loads: ${Object.keys(LOADS).join(", ")}.`);
const onDisk = backend === "sqlite" || backend === "jsonl";
const server = onDisk || given ? undefined : await startPostgres();
const place = given ?? server?.url ?? mkdtempSync(join(tmpdir(), "keelson-stalls-"));
try {
  const host = await LOADS[load]();
  await phase("close", () => host.close().then(() => repo?.close()));
} finally {
  await server?.remove();
  if (onDisk && !given) rmSync(place, { recursive: true });
}
