// Vitest loads this as a test file. It never finishes loading: it runs the jobs of tester.mjs until that hangs up.
import { connect } from "node:net";
import { createInterface } from "node:readline";
import { confine } from "./confine.mjs";
import { abortStep } from "./deadline.mjs";
import { runJob } from "./job.mjs";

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
  send({ outcome, bytes: process.memoryUsage.rss() });
}
