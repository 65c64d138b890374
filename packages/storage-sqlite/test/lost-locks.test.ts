// A process that closes any descriptor of a file loses SQLite's locks on it. `filesIn` does that to every file.
import { cpSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { list, value } from "@keelson/session";
import { checkSqliteFile } from "@keelson/storage-sqlite";
import { expect, test as vitestTest } from "vitest";
import { filesIn, openRepo, place, startWorker } from "./setup.ts";

const test = vitestTest.runIf(process.platform === "linux");

test("after the files were read, another process's close leaves the log, and the last close removes it", async () => {
  const { directory, path } = place();
  const [repo, second] = [await openRepo(path), await openRepo(path)];
  const session = await repo.create({ id: "s" });
  filesIn(directory);
  await second.close();
  expect(await startWorker("list", path, "s").exited).toBe(0);
  await session.setValue(value("a"), "acknowledged");

  // A copy of the folder is what a kill would leave.
  const copy = place();
  cpSync(directory, copy.directory, { recursive: true });
  expect(await (await (await openRepo(copy.path)).open("s")).getValue(value("a"))).toBe("acknowledged");
  await repo.close();
  expect(readdirSync(directory).sort()).toEqual(["agent.db", "agent.db-lock"]);
});

test("a view stays what it was when its process reads the files and another reuses the log", async () => {
  const { directory, path } = place();
  const first = startWorker("hold", path, "s");
  await first.said(1);
  await first.kill();
  const view = await (await openRepo(path)).open("s", { readOnly: true });
  filesIn(directory);
  expect(await startWorker("churn", path, "s").exited).toBe(0);
  expect(await view.getValue(value("last"))).toBe(0);
  expect(await view.readList(list("log"))).toHaveLength(1);
  expect(await view.scanEntries()).toHaveLength(1);
});

test("two processes that lose their locks in the middle of commits and checkpoints lose nothing", async () => {
  const path = join(place().directory, "agent.db");
  const writers = ["a", "b"].map((id) => ({ id, worker: startWorker("writeWhileReading", path, id) }));
  await Promise.all(writers.map(({ worker }) => worker.said(600)));
  for (const { worker } of writers) await worker.kill();
  expect(await checkSqliteFile(path)).toEqual([]);
  const repo = await openRepo(path);
  for (const { id, worker } of writers) {
    const session = await repo.open(id);
    expect((await session.readList(list("log"))).length).toBeGreaterThanOrEqual(worker.lines.length);
  }
});
