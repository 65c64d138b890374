// Runs worker.mjs three times on one job, and kills it twice. `--fast` leaves out the pauses that are there for people.
import { fork } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { messageText, readSnapshots, sqliteRepo } from "keelson";
import { startModelServer } from "../model-server.mjs";
import { audit, ORDERS } from "./audit.mjs";
import { heading, paint } from "./display.mjs";
import { nextReply } from "./model.mjs";

const DIRECTORY = join(".keelson", "demo");
const { fast } = parseArgs({ options: { fast: { type: "boolean" } } }).values;
const beatMs = fast ? 0 : 600;

rmSync(DIRECTORY, { recursive: true, force: true });
mkdirSync(DIRECTORY, { recursive: true, mode: 0o700 });
writeFileSync(join(DIRECTORY, "orders.csv"), ORDERS);
const repo = await sqliteRepo(join(DIRECTORY, "agent.db"));

/** The worker that is running, and what is to happen to it. */
let current;
const server = await startModelServer((request) => ({
  ...nextReply(request, () => current.midAnswer?.()),
  chunkChars: 4,
  delayMs: beatMs / 20,
}));

console.log(`
${paint("bold", "An agent refunds four orders, and is killed twice on the way.")}

The model is a script, served on loopback at ${server.url}, so
no key or network is needed. The HTTP stream, the provider SDK, the tools, their
files, the SQLite store and the kills are real.`);

heading("1. A worker starts the job");
await runWorker({
  async midAnswer() {
    await stored(
      ({ streamingMessage }) => streamingMessage && messageText(streamingMessage).endsWith("them"),
    );
    console.log();
    await kill("in the middle of the model's answer");
  },
});

heading("2. The same program starts again");
let payments = 0;
await runWorker({
  courier: () => new Promise(() => {}),
  async bank() {
    if (++payments < 3) return;
    await stored(({ runningTools }) => runningTools.every((tool) => tool.partialResult));
    await kill("in the middle of two tools, with half the refunds paid");
  },
});

heading("3. And again");
await runWorker({});

heading("Did anything happen twice?");
for (const { file, claim, found, passed } of audit(DIRECTORY)) {
  console.log(`  ${passed ? paint("green", "✓") : paint("red", "✗ not so:")} ${claim} (${file})`);
  if (!passed || file.endsWith(".log")) console.log(paint("dim", found.trimEnd().replace(/^/gm, "      ")));
  if (!passed) process.exitCode = 1;
}
console.log(`
The worker is scripts/demo/worker.mjs, and its files are in ${DIRECTORY}. To read the session:

  npx keelson show --store ${join(DIRECTORY, "agent.db")} --session refunds
`);
await server.close();
await repo.close();

/** Runs the worker until it ends. `plan` says what to do at the moments when it waits for the outside. */
async function runWorker(plan) {
  const worker = fork(new URL("worker.mjs", import.meta.url), [JSON.stringify(server.model())], {
    cwd: DIRECTORY,
  });
  current = { ...plan, worker, exited: once(worker, "exit") };
  worker.on("message", async (service) => {
    await sleep(beatMs);
    await plan[service]?.();
    if (!worker.killed) worker.send(service);
  });
  const [code] = await current.exited;
  if (code !== 0 && !worker.killed) throw new Error("The worker failed. Its error is above.");
  await sleep(2 * beatMs);
}

async function kill(when) {
  const { worker, exited } = current;
  await sleep(beatMs);
  worker.kill("SIGKILL");
  console.log(`\n  ${paint("red", `kill -9 ${worker.pid}`)}, ${when}`);
  await exited;
}

/** Reads the session beside its writer until the open run `matches`, so that each kill lands at the same point. */
async function stored(matches) {
  for (;;) {
    const session = await repo.open("refunds", { readOnly: true });
    const [{ operation }] = await readSnapshots(session, { now: Date.now() });
    await session.close();
    if (matches(operation)) return;
    await sleep(20);
  }
}
