import fs from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import { join } from "node:path";
import { indexRow, write } from "@keelson/session";
import { jsonlRepo } from "@keelson/storage-jsonl";
import { expect, onTestFinished, test, vi } from "vitest";
import { newStore, note } from "./support.ts";

const set = (key) => write.set(indexRow(key), 0);
const keysOf = async (repo, prefix) => (await repo.scanIndex({ prefix })).map(({ key }) => key);

/** What one more run costs a host, and what the next host's start does, after so many runs. */
async function costsAfter(runs) {
  const { repo, directory } = await newStore();
  const session = await repo.create({ id: "s" });
  const history = Array.from({ length: runs }, (_, index) => [`run/completed/${index}`, `spend/${index}`]);
  await session.commit([...history.flat(), "aside", "wait/1"].map(set));
  await keysOf(repo, "due/");

  const [reads, opens] = [vi.spyOn(fs, "readSync"), vi.spyOn(fs.promises, "open")];
  syncBuiltinESMExports();
  const host = await jsonlRepo(directory);
  onTestFinished(() => host.close());
  try {
    await session.commit([set("run/completed/last"), set("due/1")]);
    expect(await keysOf(repo, "due/")).toEqual(["due/1"]);
    await session.close();
    expect(await keysOf(host, "wait/")).toEqual(["wait/1"]);
    const log = fs.readFileSync(join(directory, ".writers", "index"), "utf8");
    return {
      reads: reads.mock.calls.length,
      opens: opens.mock.calls.length,
      logged: JSON.parse(log.trim().split("\n").at(-1)).rows,
    };
  } finally {
    vi.restoreAllMocks();
    syncBuiltinESMExports();
    expect(await keysOf(host, "run/")).toHaveLength(runs + 1);
  }
}

test("a commit, a close, a scheduler and a host's start cost the same after 1,000 runs as after one", async () => {
  const few = await costsAfter(1);
  expect(few.reads).toBeGreaterThan(0);
  expect(few).toMatchObject({
    opens: 0,
    logged: [
      ["aside", 0],
      ["due/1", 0],
      ["wait/1", 0],
    ],
  });
  expect(await costsAfter(1000)).toEqual(few);
});

test("repos agree on the history through any mix of commits, closes, rewrites, imports and deletes", async () => {
  const { repo, directory } = await newStore({ durability: "process" });
  const connect = async () => {
    const another = await jsonlRepo(directory, { durability: "process" });
    onTestFinished(() => another.close());
    return another;
  };
  const repos = [repo, await connect(), await connect()];
  let state = 5;
  const pick = (items) => {
    state = (state * 48271) % 2147483647;
    return items[state % items.length];
  };
  const [stored, open] = [new Map(), new Map()];
  const close = async (id) => {
    await open.get(id)?.close();
    open.delete(id);
  };
  const steps = {
    async commit(id, step) {
      if (!open.has(id)) open.set(id, await pick(repos).open(id, { create: true }));
      const rows = stored.get(id) ?? new Map();
      const [added, dropped] = [0, 1].map(() => pick(["run/1", "run/2", "spend/1", "due/1"]));
      // The filler dies with the next commit, so the file is rewritten as it closes.
      const filler = write.set(note, "x".repeat(pick([0, 9000])));
      await open.get(id).commit([write.set(indexRow(added), step), write.delete(indexRow(dropped)), filler]);
      stored.set(id, rows.set(added, step));
      rows.delete(dropped);
    },
    close,
    async remove(id) {
      await close(id);
      if (stored.delete(id)) await pick(repos).delete(id);
    },
    async copy(id) {
      if (stored.has(id) || !stored.has("a")) return;
      await pick(repos).import(id, repo.export("a"));
      stored.set(id, new Map(stored.get("a")));
    },
    async restart() {
      repos[2] = await connect();
    },
  };
  for (let step = 0; step < 200; step++) {
    await steps[pick(["commit", "commit", "commit", ...Object.keys(steps)])](pick(["a", "b", "c"]), step);
    const prefix = pick(["", "run/", "due/"]);
    const found = await pick(repos).scanIndex({ prefix });
    const expected = [...stored].flatMap(([id, rows]) => [...rows].map(([key, at]) => `${key} ${id} ${at}`));
    expect(found.map(({ key, sessionId, value }) => `${key} ${sessionId} ${value}`)).toEqual(
      expected.filter((row) => row.startsWith(prefix)).sort(),
    );
  }
});

test("a repo that has read the history follows it, through another's commits, closes and deletes", async () => {
  const { repo, directory } = await newStore();
  const reader = await jsonlRepo(directory);
  onTestFinished(() => reader.close());
  const expected = [];
  for (const key of ["run/1", "run/2"]) {
    const session = await repo.open("s", { create: true });
    await session.commit([set(key)]);
    if (expected.push(key) === 1) expect(await keysOf(reader, "run/")).toEqual(expected);
    await session.close();
    for (const each of [reader, repo]) expect(await keysOf(each, "r")).toEqual(expected);
  }
  await repo.delete("s");
  expect(await keysOf(reader, "run/")).toEqual([]);
});
