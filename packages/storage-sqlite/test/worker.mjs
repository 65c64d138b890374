// A child process for the tests: `node worker.mjs JOB PATH ID`. It reports its progress in lines.
import { once } from "node:events";
import { writeSync } from "node:fs";
import { Worker } from "node:worker_threads";
import { list, value, write } from "@keelson/session";
import { sqliteRepo } from "@keelson/storage-sqlite";

const [job, path, id] = process.argv.slice(2);
const say = (line) => writeSync(1, `${line}\n`);
const waitForParent = () => once(process.stdin, "data");
const entry = (n) => {
  const parentId = n > 0 ? `${n - 1}` : null;
  return { id: `${n}`, parentId, timestamp: n, type: "custom", customType: "step", data: "x".repeat(2000) };
};

/** Commits steps of three writes each, and reports each once it is acknowledged. */
async function steps(session, count) {
  for (let done = 0; done < count; done++) {
    const n = session.lastSeq / 3;
    await session.commit([write.entry(entry(n)), write.append(list("log"), n), write.set(value("last"), n)]);
    say(n);
  }
}

/** Has another thread open and close the database and its index without a pause, which drops SQLite's locks. */
async function keepReadingFiles() {
  const loop = `const { openSync, closeSync } = require("node:fs");
    for (;;) for (const end of ["", "-shm"]) closeSync(openSync(require("node:worker_threads").workerData + end));`;
  await once(new Worker(loop, { eval: true, workerData: path }), "online");
}

const jobs = {
  async writeWhileReading(repo) {
    await keepReadingFiles();
    await steps(await repo.create({ id }), Number.POSITIVE_INFINITY);
  },
  /** Enough for the log to be copied into the database and reused, several times over. */
  churn: async (repo) => steps(await repo.open(id), 1200),
  list: (repo) => repo.list(),
  async view(repo) {
    const view = await repo.open(id, { readOnly: true });
    say("viewing");
    await waitForParent();
    await view.close();
    say("closed");
    await waitForParent();
  },
  /** Dies when the session's rows are gone and its text is still in the files. */
  async dieInDelete(repo) {
    process.on("worker", () => process.kill(process.pid, "SIGKILL"));
    await repo.delete(id);
  },
  delete: (repo) => repo.delete(id),
  /** Leaves a long log, which its view has kept from being copied. */
  async dieWithLongLog(repo) {
    const session = await repo.create({ id });
    await repo.open(id, { readOnly: true });
    for (let n = 0; n < 30; n++) await session.setValue(value("bulk", `${n}`), "x".repeat(1e6));
    process.kill(process.pid, "SIGKILL");
  },
  /** Stops for good in the middle of a read, when it parses a row. */
  async stopInRead(repo) {
    const session = await repo.create({ id });
    await steps(session, 1);
    JSON.parse = () => {
      say("reading");
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
    };
    await session.scanBranch({ from: "0" });
  },
  async hold(repo) {
    await steps(await repo.open(id, { create: true }), 1);
    await waitForParent();
  },
  write: async (repo) => steps(await repo.open(id, { create: true }), Number.POSITIVE_INFINITY),
  async share(repo) {
    await steps(await repo.create({ id }), 50);
    for (let turns = 0; turns < 10; ) {
      try {
        const session = await repo.open("shared", { create: true });
        await steps(session, 1);
        await session.close();
        turns++;
      } catch (error) {
        if (error.name !== "SessionInUse") throw error;
      }
    }
  },
  async import(repo) {
    async function* records() {
      for (let n = 0; n < 1200; n++) yield { type: "entry", seq: n + 1, entry: entry(n) };
      say("stalled");
      await waitForParent();
    }
    await repo.import(id, records());
  },
};

if (job === "share") {
  say("ready");
  await waitForParent();
}
try {
  const repo = await sqliteRepo(path);
  await jobs[job](repo);
  await repo.close();
} catch (error) {
  say(`${error.name}: ${error.message}`);
  process.exit(1);
}
process.exit(0);
