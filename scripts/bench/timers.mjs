// Has many timers fall due in the same second, on the real clock, and sends messages while they fire. It fails unless
// each fires once and on time or later, no node works on more sessions than its concurrency, and no message starves.
// The timers are set for tomorrow, however long that takes. The clock is then put forward, and runs at its real pace.
//
//   npm run timers [-- sqlite|jsonl|cluster [TIMERS]]
import assert from "node:assert/strict";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { createCluster } from "@keelson/cluster";
import { createHost, defineTool, jsonlRepo, messageText, sqliteRepo, unwrap } from "keelson";
import { scriptedModels } from "keelson/testing";
import pg from "pg";
import { startPostgres } from "../postgres.mjs";

const [only, given = "10000"] = process.argv.slice(2);
const COUNT = Number(given);
const CONCURRENCY = 50;
const MODEL_MS = 50;
const MINUTE_MS = 60_000;
const DAY_MS = 86_400_000;
/** Long enough for a host's scan to see that the clock has moved. */
const LEAD_MS = 12_000;
/** A message that is answered only after this many more timers has queued behind the backlog. */
const STARVED = 20 * CONCURRENCY;

const realNow = Date.now;
let aheadMs = 0;
Date.now = () => realNow() + aheadMs;

const nap = defineTool({
  name: "nap",
  description: "nap",
  parameters: { type: "object" },
  replay: "safe",
  async execute({ kind, at }, call) {
    if (kind === "sleep") await call.sleep("nap", new Date(at));
    else await call.waitFor("never", { timeoutMs: Math.max(1, at - Date.now()) });
    return "fired";
  },
});

/** Each sets one timer in a session of its own. They take turns. */
const KINDS = [
  (host, id, at) => host.send(id, JSON.stringify({ kind: "sleep", at })),
  (host, id, at) => host.send(id, JSON.stringify({ kind: "timeout", at })),
  (host, id, at) => host.send(id, "fired", { notBefore: at }),
  (host, id, at) => host.schedule(id, "yearly", { cron: cronOf(new Date(at)), message: "fired" }),
];

/** A schedule's slot is on the minute. The other timers are spread over its first second. */
const timeOf = (index, dueAt) => dueAt + (index % KINDS.length === KINDS.length - 1 ? 0 : index % 900);

const cronOf = (date) =>
  `${date.getUTCMinutes()} ${date.getUTCHours()} ${date.getUTCDate()} ${date.getUTCMonth() + 1} *`;

const BACKENDS = {
  sqlite: (seen) => onDisk(seen, (directory) => sqliteRepo(join(directory, "store.db"))),
  jsonl: (seen) => onDisk(seen, jsonlRepo),
  /** Two workers, and a node that only calls. */
  async cluster(seen) {
    const { url, remove } = await startPostgres();
    const nodes = [await createCluster({ url, onError: (error) => seen.errors.push(error) })];
    while (nodes.length < 3) nodes.push(await createCluster({ url, ...nodeOptions(seen) }));
    /** The jobs of pg-boss go by the database's clock. */
    async function putForward(ms) {
      const client = new pg.Client(url);
      await client.connect();
      await client.query("UPDATE keelson.job SET start_after = start_after - $1 * interval '1 ms'", [ms]);
      await client.end();
    }
    return {
      host: nodes[0],
      putForward,
      close: () => Promise.all(nodes.map((node) => node.close())).then(remove),
    };
  },
};

async function onDisk(seen, open) {
  const directory = mkdtempSync(join(tmpdir(), "keelson-timers-"));
  const repo = await open(directory);
  const host = createHost({ repo, ...nodeOptions(seen) });
  async function close() {
    await host.close();
    await repo.close();
    rmSync(directory, { recursive: true });
  }
  return { host, close };
}

/** The model notes each timer that reaches it. A session counts as at work until its result is handed over. */
function nodeOptions(seen) {
  const working = new Set();
  const respond = async (id, { messages }) => {
    const text = messageText(messages.at(-1));
    if (text.startsWith("{")) return { toolCalls: [{ name: "nap", args: JSON.parse(text) }] };
    if (text === "fired") seen.fired.push({ id, at: Date.now() });
    await setTimeout(MODEL_MS);
    return "Done.";
  };
  return {
    concurrency: CONCURRENCY,
    agent: (id) => ({ tools: [nap], models: scriptedModels((request) => respond(id, request)) }),
    onOpen(harness, id) {
      if (Date.now() < seen.dueAt) return;
      seen.openings++;
      const begin = () => (seen.mostAtOnce = Math.max(seen.mostAtOnce, working.add(id).size));
      // A message's run is stored without a place, and only its turn needs one.
      const types = id.startsWith("timer") ? ["run_start", "run_resume"] : ["turn_start"];
      for (const type of types) harness.events.on(type, begin);
    },
    onResult(_result, id) {
      working.delete(id);
      if (id.startsWith("timer")) seen.answered.add(id);
    },
    onError: (error) => seen.errors.push(error),
  };
}

/** Resolves once every timer is stored, which is when the index has nothing that is due at once. */
async function setTimers(host, at) {
  let next = 0;
  const caller = async () => {
    for (let index = next++; index < COUNT; index = next++)
      unwrap(await KINDS[index % KINDS.length](host, `timer${index}`, timeOf(index, at)));
  };
  await Promise.all(Array.from({ length: CONCURRENCY }, caller));
  while ((await host.repo.scanIndex({ prefix: "due/", limit: 1 }))[0]?.value === 0) await setTimeout(100);
}

async function sendMessagesUntil(isDone, host, seen) {
  const messages = [];
  do {
    const [sentAt, firedBefore] = [Date.now(), seen.fired.length];
    await unwrap(await host.send(`message${messages.length}`, "Hello")).answer();
    messages.push({ ms: Date.now() - sentAt, overtakenBy: seen.fired.length - firedBefore });
    await setTimeout(200);
  } while (!isDone());
  return messages;
}

async function run(name) {
  const dueAt = Math.ceil((Date.now() + DAY_MS) / MINUTE_MS) * MINUTE_MS;
  const seen = { dueAt, fired: [], answered: new Set(), errors: [], mostAtOnce: 0, openings: 0 };
  const { host, putForward, close } = await BACKENDS[name](seen);
  try {
    console.log(`${name}: setting ${COUNT} timers`);
    await setTimers(host, dueAt);
    // The last sessions are let go, and a cluster queues their jobs.
    await setTimeout(5000);
    const leapMs = dueAt - LEAD_MS - Date.now();
    aheadMs += leapMs;
    await putForward?.(leapMs);
    await setTimeout(Math.max(0, dueAt - 100 - Date.now()));
    const cpuBefore = process.cpuUsage();
    await setTimeout(1100);

    const isDone = () => seen.answered.size >= COUNT || Date.now() > dueAt + 20 * MINUTE_MS;
    const messages = await sendMessagesUntil(isDone, host, seen);
    const { user, system } = process.cpuUsage(cpuBefore);
    // A timer that was going to fire twice has time to, past a scan and a sweep.
    await setTimeout(7000);
    report(name, seen, messages, (user + system) / 1000);
  } finally {
    await close();
  }
}

function report(name, { dueAt, fired, answered, errors, mostAtOnce, openings }, messages, cpuMs) {
  const lastS = (fired.at(-1).at - dueAt) / 1000;
  const waits = messages.map(({ ms }) => ms).sort((a, b) => a - b);
  const overtakenBy = Math.max(...messages.map((message) => message.overtakenBy));
  console.log(
    `${name}: ${fired.length} fired in ${lastS.toFixed(1)} s (${Math.round(fired.length / lastS)} a second), at most ${mostAtOnce} at once on a node.`,
    `Each took ${(cpuMs / COUNT).toFixed(1)} ms of this process's CPU, and ${((openings - messages.length) / COUNT).toFixed(2)} openings.`,
    `${waits.length} messages meanwhile took ${waits[waits.length >> 1]} ms (median) and ${waits.at(-1)} ms at most, while up to ${overtakenBy} timers fired.`,
  );
  assert.deepEqual(errors, []);
  assert.deepEqual(
    [fired.length, new Set(fired.map(({ id }) => id)).size, answered.size],
    [COUNT, COUNT, COUNT],
  );
  const early = fired.filter(({ id, at }) => at < timeOf(Number(id.slice("timer".length)), dueAt));
  assert.deepEqual(early, [], "A timer fired early.");
  assert.ok(mostAtOnce <= CONCURRENCY, "A node passed its concurrency.");
  assert.ok(overtakenBy < STARVED, "A message was starved.");
  if (COUNT < 2 * STARVED)
    console.log(`${name}: it takes ${2 * STARVED} timers to show that no message starves.`);
}

assert.ok(!only || only in BACKENDS, `Name one of these backends: ${Object.keys(BACKENDS).join(", ")}.`);
assert.ok(Number.isInteger(COUNT) && COUNT > 0, "Give the number of timers as a whole number.");
// PostgreSQL is stopped on exit.
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => process.exit(1));
for (const name of only ? [only] : Object.keys(BACKENDS)) await run(name);
