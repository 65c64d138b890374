// Sends a message to each of many sessions while their provider answers 503, and kills a process half way through.
// The time, the processes, the store, pi-ai and its socket are all real, and every setting is the default.
import assert from "node:assert/strict";
import { fork } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { startModelServer } from "../model-server.mjs";
import { startPostgres } from "../postgres.mjs";

/** The longest backoff, and time to work off the backlog. */
const RECOVERY_MS = 400_000;

const { values } = parseArgs({
  options: {
    cluster: { type: "boolean", default: false },
    sessions: { type: "string", default: "1000" },
    seconds: { type: "string", default: "600" },
  },
});
const sessions = Array.from({ length: Number(values.sessions) }, (_, index) => `session-${index}`);
const outageMs = Number(values.seconds) * 1000;

const directory = mkdtempSync(join(tmpdir(), "keelson-outage-"));
const children = [];
process.once("exit", () => {
  for (const child of children) child.kill("SIGKILL");
  rmSync(directory, { recursive: true, force: true });
});
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => process.exit(1));

let isDown = true;
const requests = { failed: 0, answered: 0 };
const answersBySecond = new Map();
const server = await startModelServer(
  () => {
    requests[isDown ? "failed" : "answered"]++;
    if (isDown) return { status: 503, body: { error: { message: "Down for maintenance" } } };
    const second = Math.floor(performance.now() / 1000);
    answersBySecond.set(second, (answersBySecond.get(second) ?? 0) + 1);
    return "Done";
  },
  { record: false },
);
const postgres = values.cluster ? await startPostgres() : undefined;
const settings = { model: server.model("openai"), url: postgres?.url, file: join(directory, "agent.db") };

const results = new Map();
const errors = {};
async function startWorker() {
  const child = fork(new URL("outage-worker.mjs", import.meta.url), [JSON.stringify(settings)]);
  children.push(child);
  await once(child, "message");
  return child.on("message", ({ sessionId, kind, error }) => {
    if (kind) results.set(sessionId, kind);
    if (error) errors[error] = (errors[error] ?? 0) + 1;
  });
}

const [first] = await Promise.all(Array.from({ length: values.cluster ? 3 : 1 }, startWorker));
const halfWay = sleep(outageMs / 2);
const over = sleep(outageMs);
const sent = new Promise((resolve) => first.on("message", (message) => message.sent && resolve()));
first.send(sessions);
await Promise.all([sent, halfWay]);
first.kill("SIGKILL");
await once(first, "exit");
await startWorker();
await over;
isDown = false;
const upAt = performance.now();
while (results.size < sessions.length && performance.now() - upAt < RECOVERY_MS) await sleep(200);

const completed = [...results.values()].filter((kind) => kind === "completed").length;
const requestsEach = (requests.failed + requests.answered) / sessions.length;
console.log({
  completed,
  requests,
  requestsEach,
  mostAnswersInASecond: Math.max(...answersBySecond.values()),
  lastDoneAfterSeconds: Math.round((performance.now() - upAt) / 1000),
  errors,
});
assert.equal(completed, sessions.length, "Every run completes.");
assert.ok(requestsEach < 3, "The provider gets fewer than three requests for each session.");
process.exit(0);
