// The guards against lost locks and replaced files must leave a healthy store alone.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { renameSync, rmSync, statSync } from "node:fs";
import { setImmediate } from "node:timers/promises";
import { value } from "@keelson/session";
import { checkSqliteFile } from "@keelson/storage-sqlite";
import { expect, test } from "vitest";
import { openRepo, place, startWorker } from "./setup.ts";

const note = value("app.note");

/** Resolves when a checkpoint has begun to write to the database, or the process that could make one has ended. */
async function checkpointBegins(path, ended) {
  const before = statSync(path).mtimeMs;
  let over = false;
  void ended.then(() => {
    over = true;
  });
  while (!over && statSync(path).mtimeMs === before) await setImmediate();
}

test("a read in another process keeps no commit waiting", async () => {
  const { path } = place();
  const session = await (await openRepo(path)).create();
  await startWorker("stopInRead", path, "theirs").said(2);
  await session.setValue(note, "stored");
  expect(await session.getValue(note)).toBe("stored");
});

test("two checkpoints in a row that are killed do not pass for a copy over the database", async () => {
  const { path } = place();
  const repo = await openRepo(path);
  const session = await repo.create();
  await (await repo.create({ id: "doomed" })).close();
  await startWorker("dieWithLongLog", path, "bulk").exited;
  for (const job of ["delete", "list"]) {
    const worker = startWorker(job, path, "doomed");
    await checkpointBegins(path, worker.exited);
    await worker.kill();
    expect(await repo.list()).toHaveLength(2);
  }
  await session.setValue(note, "stored");
  expect(await checkSqliteFile(path)).toEqual([]);
});

test("nor does another program that folds the log in as it closes", async () => {
  const { path } = place();
  await startWorker("dieWithLongLog", path, "bulk").exited;
  const source =
    'const db = require("better-sqlite3")(process.argv[1]); db.pragma("user_version"); db.close()';
  const ended = once(spawn(process.execPath, ["-e", source, path], { cwd: import.meta.dirname }), "close");
  await checkpointBegins(path, ended);
  expect(await (await openRepo(path)).list()).toMatchObject([{ id: "bulk" }]);
  expect(await ended).toEqual([0, null]);
});

test("a database that was moved by mistake comes back whole, by the steps that its error names", async () => {
  const { path } = place();
  const repo = await openRepo(path);
  const session = await repo.create({ id: "s" });
  await session.setValue(note, "acknowledged");
  renameSync(path, `${path}.moved`);
  await expect(session.setValue(value("later"), 1)).rejects.toThrow(/put it back and delete agent\.db-shm/);
  await repo.close();
  renameSync(`${path}.moved`, path);
  rmSync(`${path}-shm`, { force: true });
  expect(await (await (await openRepo(path)).open("s")).getValue(note)).toBe("acknowledged");
});
