import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readdirSync, readFileSync, realpathSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { sqliteRepo } from "@keelson/storage-sqlite";
import Database from "better-sqlite3";
import { onTestFinished } from "vitest";

const WORKER = fileURLToPath(new URL("worker.mjs", import.meta.url));

/** A directory that goes with the test, and a path for a store in it. */
export function place() {
  const directory = realpathSync(mkdtempSync(join(tmpdir(), "keelson-sqlite-")));
  onTestFinished(() => rmSync(directory, { recursive: true }));
  return { directory, path: join(directory, "agent.db") };
}

/** A repo that closes with the test. */
export async function openRepo(path, options = {}) {
  const repo = await sqliteRepo(path, options);
  onTestFinished(() => repo.close());
  return repo;
}

/** Runs `work` on a plain connection, as another program would. */
export function withSql(path, work) {
  const database = new Database(path);
  try {
    return work(database);
  } finally {
    database.close();
  }
}

/** The name and bytes of every file in a directory. */
export function filesIn(directory) {
  return Object.fromEntries(
    readdirSync(directory).map((name) => [name, readFileSync(join(directory, name), "hex")]),
  );
}

/** Starts a job of worker.mjs. `maxFileBlocks` makes its writes fail as on a full disk. */
export function startWorker(job, path, id, maxFileBlocks = "unlimited") {
  const command = [
    "-c",
    'ulimit -f "$0" && exec "$@"',
    `${maxFileBlocks}`,
    process.execPath,
    WORKER,
    job,
    path,
    id,
  ];
  const child = spawn("sh", command, { stdio: ["pipe", "pipe", "inherit"] });
  const lines = [];
  const reader = createInterface({ input: child.stdout }).on("line", (line) => lines.push(line));
  const exited = once(child, "close").then(([code]) => code);
  const kill = async () => {
    child.kill("SIGKILL");
    await exited;
  };
  onTestFinished(kill);
  return {
    lines,
    exited,
    kill,
    go: () => child.stdin.write("\n"),
    async said(count) {
      while (lines.length < count) {
        const ended = await Promise.race([once(reader, "line").then(() => false), exited.then(() => true)]);
        if (ended && lines.length < count) throw new Error(`The worker ended early: ${lines.at(-1)}`);
      }
    },
  };
}
