import { once } from "node:events";
import { existsSync, watch } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { entry, entryIds, exported, newStore, note, startChild } from "./support.ts";

test("a second process is refused, and gets the session as soon as the first is killed", async () => {
  const { repo, directory } = await newStore();
  const child = startChild("hold", directory);
  await child.heard();
  await expect(repo.open("s")).rejects.toMatchObject({ name: "SessionInUse" });
  await expect(repo.delete("s")).rejects.toMatchObject({ name: "SessionInUse" });
  expect(await exported(repo)).toHaveLength(1);
  await (await repo.create({ id: "other" })).commit([entry(1)]);

  await child.kill();
  expect(await entryIds(await repo.open("s"))).toEqual(["e1"]);
});

test("a writer that is killed among its rewrites loses no acknowledged commit", async () => {
  const { repo, directory } = await newStore();
  for (let round = 0; round < 8; round++) {
    const child = startChild("churn", directory);
    await child.heard(1 + round);
    if (round % 2 === 0) {
      const watcher = watch(directory);
      while ((await once(watcher, "change"))[1] !== "s.draft");
      watcher.close();
    }
    await child.kill();

    const session = await repo.open("s");
    const count = (await entryIds(session)).length;
    expect([0, 1]).toContain(count - Number(child.said.at(-1)));
    expect([(await session.getValue(note)).index, session.lastSeq]).toEqual([count, count * 2]);
    expect(existsSync(join(directory, "s.draft"))).toBe(false);
    await session.close();
  }
});

test("a short write is reported, and nothing acknowledged is lost", async () => {
  const { repo, directory } = await newStore();
  // At this limit the system takes part of a line, then refuses the rest.
  const child = startChild("fill", directory, "ulimit -f 40");
  await child.closed;
  const { count, ...errors } = JSON.parse(child.said[0]);
  expect(errors).toEqual({ code: "StoreFailed EFBIG", next: "StoreFailed EFBIG" });
  expect(count).toBeGreaterThan(3);

  const session = await repo.open("s");
  await session.commit([entry(count + 1)]);
  expect(await exported(repo)).toHaveLength(count + 1);
  expect(existsSync(join(directory, "s.tails"))).toBe(false);
});

test("an import that is killed leaves no session, and its id free", async () => {
  const { repo, directory } = await newStore();
  const child = startChild("stallImport", directory);
  await child.heard();
  await expect(repo.create({ id: "s" })).rejects.toMatchObject({ name: "SessionInUse" });
  await child.kill();

  expect(await repo.list()).toEqual([]);
  expect((await repo.create({ id: "s" })).lastSeq).toBe(0);
});

test("the native addon is loaded by the first writer, and no sooner", async () => {
  const child = startChild("addons", (await newStore()).directory);
  await child.closed;
  expect(child.said).toEqual(["false", "true"]);
});
