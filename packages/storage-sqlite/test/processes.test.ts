import { readFileSync } from "node:fs";
import { join } from "node:path";
import { list, value } from "@keelson/session";
import { checkSqliteFile } from "@keelson/storage-sqlite";
import { expect, test } from "vitest";
import { openRepo, place, startWorker, withSql } from "./setup.ts";

/** How many of a worker's steps the session holds. Each must be whole. */
async function wholeSteps(repo, id) {
  const session = await repo.open(id);
  const last = await session.getValue(value("last"));
  expect(session.lastSeq).toBe(3 * (last + 1));
  expect(await session.scanBranch({ from: `${last}` })).toHaveLength(last + 1);
  expect(await session.readList(list("log"))).toHaveLength(last + 1);
  await session.close();
  return last + 1;
}

const rowsOfEntries = (path) =>
  withSql(path, (sql) => sql.prepare("SELECT count(*) FROM entries").pluck().get());

test("a session held by another process is in use, and opens as soon as that is killed", async () => {
  const { path } = place();
  const worker = startWorker("hold", path, "s");
  await worker.said(1);
  const repo = await openRepo(path);
  await expect(repo.open("s")).rejects.toMatchObject({ name: "SessionInUse" });
  await expect(repo.delete("s")).rejects.toMatchObject({ name: "SessionInUse" });
  expect((await repo.open("s", { readOnly: true })).lastSeq).toBe(3);
  await (await repo.create({ id: "other" })).setValue(value("a"), 1);
  await worker.kill();
  expect(await wholeSteps(repo, "s")).toBe(1);
});

test("SIGKILL amid commits loses none that was acknowledged, and leaves none in part", async () => {
  const { path } = place();
  for (const acknowledged of [1, 7, 40, 3, 250, 19]) {
    const worker = startWorker("write", path, "s");
    await worker.said(acknowledged);
    await worker.kill();
    const repo = await openRepo(path);
    expect(await wholeSteps(repo, "s")).toBeGreaterThan(Number(worker.lines.at(-1)));
    await repo.close();
  }
  expect(await checkSqliteFile(path)).toEqual([]);
});

test("processes race to make the file, then write side by side and in turns", async () => {
  const path = join(place().directory, "new", "agent.db");
  const ids = ["a", "b", "c", "d"];
  const workers = ids.map((id) => startWorker("share", path, id));
  await Promise.all(workers.map((worker) => worker.said(1)));
  for (const worker of workers) worker.go();
  await Promise.all(workers.map((worker) => worker.exited));
  expect(workers.flatMap(({ lines }) => lines.filter((line) => line.includes(":")))).toEqual([]);
  const repo = await openRepo(path);
  for (const id of ids) expect(await wholeSteps(repo, id)).toBe(50);
  expect(await wholeSteps(repo, "shared")).toBe(40);
});

test("an import that is killed never appears, and the next one clears its rows", async () => {
  const { path } = place();
  const worker = startWorker("import", path, "s");
  await worker.said(1);
  const repo = await openRepo(path);
  await repo.import("beside", []);
  expect(rowsOfEntries(path)).toBeGreaterThan(500);
  await worker.kill();
  expect((await repo.list()).map(({ id }) => id)).toEqual(["beside"]);
  expect(await checkSqliteFile(path)).toEqual([]);
  await repo.import("s", []);
  expect(rowsOfEntries(path)).toBe(0);
});

test("a write that the disk refuses is reported, and nothing acknowledged is lost", async () => {
  const { path } = place();
  const worker = startWorker("write", path, "s", 1000);
  expect(await worker.exited).toBe(1);
  expect(worker.lines.pop()).toContain(`StoreFailed: Cannot use ${path}`);
  expect(await wholeSteps(await openRepo(path), "s")).toBe(worker.lines.length);
  const next = startWorker("hold", path, "s");
  await next.said(1);
  expect(next.lines).toEqual([`${worker.lines.length}`]);
});

// A process that closes and finds no lock on the file deletes the log, from under any writer that lost its own.
test("other connections of a writer's process leave SQLite's locks in place", async () => {
  const { path } = place();
  const repo = await openRepo(path);
  const session = await repo.create({ id: "mine" });
  await (await repo.open("mine", { readOnly: true })).close();
  await (await openRepo(path)).close();
  await checkSqliteFile(path);
  const worker = startWorker("hold", path, "theirs");
  await worker.said(1);
  worker.go();
  expect(await worker.exited).toBe(0);
  await session.setValue(value("a"), "written afterwards");
  expect(readFileSync(`${path}-wal`, "latin1")).toContain("written afterwards");
});
