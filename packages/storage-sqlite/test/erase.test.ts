import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { list, NotErased, value, write } from "@keelson/session";
import { checkSqliteFile } from "@keelson/storage-sqlite";
import { expect, test } from "vitest";
import { openRepo, place, startWorker, withSql } from "./setup.ts";

const holders = (directory, text) =>
  readdirSync(directory).filter((name) => readFileSync(join(directory, name)).includes(text));

/** A store whose session "secret-id" has had the text "secret" in every kind of record, some of them dead. */
async function storeWithSecret() {
  const { directory, path } = place();
  const repo = await openRepo(path);
  const [session, other] = [await repo.create({ id: "secret-id" }), await repo.create({ id: "other" })];
  for (let n = 0; n < 30; n++) {
    const data = "secret ".repeat(1 + n * 40);
    await session.commit([
      write.entry({ id: `secret-${n}`, parentId: null, timestamp: n, type: "custom", customType: "t", data }),
      write.set(value("replaced"), data),
      n % 7 === 6 ? write.deleteList(list("items")) : write.append(list("items"), data),
    ]);
    await other.setValue(value("kept", `${n}`), n);
  }
  await session.close();
  return { directory, path, repo, other };
}

test("a delete leaves no text in any file, while other sessions and processes keep the store open", async () => {
  const { directory, path, repo, other } = await storeWithSecret();
  await startWorker("hold", path, "theirs").said(1);
  await repo.delete("secret-id");
  expect(holders(directory, "secret")).toEqual([]);
  await other.setValue(value("kept", "later"), 30);
  expect(await other.scanValues(value("kept"))).toHaveLength(31);
  expect(await checkSqliteFile(path)).toEqual([]);
});

test("deletes run beside writers in this process and another", async () => {
  const { directory, path, repo, other } = await storeWithSecret();
  const worker = startWorker("write", path, "theirs");
  await worker.said(1);
  let [deleting, commits] = [true, 0];
  const deleted = repo.delete("secret-id").finally(() => (deleting = false));
  while (deleting) await other.appendList(list("beside"), commits++);
  await deleted;
  await worker.said(worker.lines.length + 20);
  await worker.kill();
  expect(holders(directory, "secret")).toEqual([]);
  expect(await other.readList(list("beside"))).toHaveLength(commits);
  expect(await (await repo.open("theirs")).getValue(value("last"))).toBeGreaterThanOrEqual(
    worker.lines.length - 1,
  );
});

test("a delete also erases what earlier writers left in free space", async () => {
  const { directory, path } = place();
  const before = await openRepo(path);
  await (await before.create({ id: "s" })).setValue(value("a"), "secret ".repeat(5000));
  await before.close();
  withSql(path, (sql) => sql.exec("DELETE FROM session_values"));
  expect(holders(directory, "secret")).toEqual(["agent.db"]);
  await (await openRepo(path)).delete("s");
  expect(holders(directory, "secret")).toEqual([]);
});

test("a delete waits for a view, which keeps its text meanwhile", async () => {
  const { directory, repo } = await storeWithSecret();
  const view = await repo.open("secret-id", { readOnly: true });
  const left = repo.delete("secret-id").then(() => holders(directory, "secret"));
  await expect.poll(() => repo.list()).toHaveLength(1);
  // This gets its turn only after the first try has given up.
  await repo.create({ id: "new" });
  expect(await view.scanEntries()).toHaveLength(30);
  await view.close();
  expect(await left).toEqual([]);
});

test("a view in another process erases as it closes, though the deleter has gone", async () => {
  const { directory, path, repo } = await storeWithSecret();
  const viewer = startWorker("view", path, "other");
  await viewer.said(1);
  await expect(repo.delete("secret-id")).rejects.toThrow(NotErased);
  await repo.close();
  viewer.go();
  await viewer.said(2);
  expect(holders(directory, "secret")).toEqual([]);
});

test("the deleter erases once a view's process has been killed", async () => {
  const { directory, path, repo } = await storeWithSecret();
  const viewer = startWorker("view", path, "other");
  await viewer.said(1);
  const first = repo.delete("secret-id").catch((error) => error.name);
  await expect.poll(() => repo.list()).toHaveLength(1);
  // A repeat must not say that the session is gone while its text is not.
  await expect(repo.delete("secret-id")).rejects.toThrow(NotErased);
  expect(await first).toBe("NotErased");
  await viewer.kill();
  await expect.poll(() => holders(directory, "secret"), { timeout: 40_000 }).toEqual([]);
});

test("a delete that is killed is finished by the next writer", async () => {
  const { directory, path, repo } = await storeWithSecret();
  await repo.close();
  expect(await startWorker("dieInDelete", path, "secret-id").exited).toBe(null);
  expect(holders(directory, "secret")).not.toEqual([]);
  const next = await openRepo(path);
  expect(await next.list()).toMatchObject([{ id: "other" }]);
  await next.open("other");
  expect(holders(directory, "secret")).toEqual([]);
  expect(withSql(path, (sql) => sql.prepare("SELECT id FROM sessions").pluck().all())).toEqual(["other"]);
});
