import { value } from "keelson";
import { expect, test, vi } from "vitest";
import { runInProcess } from "../in-process.ts";
import { STORES, workspace } from "./support.ts";

test.each(STORES)("prune on %s lists in a dry run, deletes, and stops at Ctrl-C", async (store) => {
  const space = workspace();
  const old = Array.from({ length: 30 }, (_, n) => `old/${String(n).padStart(2, "0")}`);
  const add = (...ids) =>
    space.repo(store, async (repo) => {
      for (const id of ids) await (await repo.create({ id })).setValue(value("note"), id);
    });
  vi.setSystemTime(Date.now() - 40 * 86_400_000);
  await add(...old, "other\u001b[2J").finally(() => vi.useRealTimers());
  await add("new");
  const prune = (...args) =>
    runInProcess(space.path(""), ["prune", "--store", store, "--idle-for", "30d", ...args]);

  const dry = await prune("--dry-run", "--prefix", "other");
  expect(dry).toMatchObject({ code: 0, stderr: "Would delete 1 session.\n" });
  expect(dry.stdout).toMatch(/^other[^\p{Cc}]*\n$/u);

  // The signal comes once the command listens, and the store has begun to lose sessions.
  const stopping = prune("--json");
  await space.repo(store, async (repo) => {
    while ((await repo.revisions([old[0]]))[0] !== undefined) await new Promise(setImmediate);
    process.listeners("SIGINT").at(-1)();
  });
  const stopped = await stopping;
  const { deleted } = JSON.parse(stopped.stdout);
  expect([stopped.code, JSON.parse(stopped.stdout).stopped]).toEqual([130, true]);
  expect(await space.ids(store)).toHaveLength(32 - deleted.length);

  expect(JSON.parse((await prune("--json")).stdout)).toEqual({
    deleted: [...old.slice(deleted.length), "other\u001b[2J"],
    skipped: [],
    stopped: false,
    dryRun: false,
  });
  expect(await space.ids(store)).toEqual(["new"]);
});

test("a prune that fails still says which sessions it has deleted", async () => {
  const space = workspace();
  await space.repo("agent.db", async (repo) => {
    for (const id of ["old", "viewed"]) await (await repo.create({ id })).close();
    const view = await repo.open("viewed", { readOnly: true });
    const flags = ["--store", "agent.db", "--idle-for", "1s", "--prefix", "old", "--json"];
    vi.setSystemTime(Date.now() + 2000);
    const pruned = await runInProcess(space.path(""), ["prune", ...flags]).finally(() => vi.useRealTimers());
    await view.close();
    expect(pruned).toMatchObject({ code: 1, stderr: expect.stringMatching(/still in the store's files/) });
    expect(JSON.parse(pruned.stdout)).toMatchObject({ deleted: ["old"], stopped: true });
  });
});
