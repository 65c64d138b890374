// Vitest loads this as a test file. It never finishes loading: it runs the jobs of tester.mjs until that hangs up.
import { connect } from "node:net";
import { createInterface } from "node:readline";
import { setImmediate } from "node:timers/promises";
import { confine } from "./confine.mjs";
import { abortStep } from "./deadline.mjs";
import { runJob } from "./job.mjs";

/** What failed tests leave behind piles up, so a worker that has grown to this is replaced. */
const MAX_BYTES = 1.5e9;

const socket = connect(process.env.MUTATION_SOCKET);
const send = (message) => socket.write(`${JSON.stringify(message)}\n`);
// Vitest has replaced `process.exit`.
socket.on("close", () => process.kill(process.pid, "SIGKILL"));

// Either of these fails a run of Vitest.
process.on("unhandledRejection", abortStep).on("uncaughtException", abortStep);
const cleanUp = confine(abortStep);

for await (const line of createInterface(socket)) {
  const outcome = await runJob(JSON.parse(line), (started) => send({ started }));
  cleanUp();
  send({ outcome, isWornOut: (await isRestless()) || process.memoryUsage.rss() > MAX_BYTES });
}

/** Whether something that the job left behind keeps the event loop turning. */
async function isRestless() {
  for (let turn = 0; turn < 100; turn++) {
    await setImmediate();
    if (!process.getActiveResourcesInfo().includes("Immediate")) return false;
  }
  return true;
}
