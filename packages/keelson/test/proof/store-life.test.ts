// A real store's making, commits, checkpoints, erasures and migration, as its system calls show them.
import { cpSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { checkSqliteFile, value } from "keelson";
import { describe, expect, test } from "vitest";
import { needStrace, stepThrough, traceChanges } from "../../../../scripts/faults/strace.mjs";
import { openRepo } from "../../../../scripts/faults/workload.mjs";
import { tempDir } from "../support.ts";
import { judge, stepOf } from "./call-order.ts";

const LIFE = join(import.meta.dirname, "../../../../scripts/faults/store-life.mjs");
const SAMPLES = join(import.meta.dirname, "../formats/samples/0.1.0");
const [CONTENT, NAME] = [
  "content is synced before it is acknowledged",
  "a name is synced before it is acknowledged",
];

/** For each kind of file, a rule that is broken without its syncs. */
const RESTS_ON = {
  sqlite: [
    [/-wal$/, CONTENT],
    [/-wal$/, "a log is synced before its database changes"],
    [/-journal$/, "a log is synced before its database changes"],
    [/\.db$/, "a database is synced before its log goes"],
  ],
  jsonl: [
    [/\.jsonl$/, CONTENT],
    [/\.draft$/, "a file is synced before it takes a name"],
  ],
};

const program = (task) => [LIFE, JSON.stringify(task)];
const trace = (task) => traceChanges(program(task));

const withoutSyncsOf = (files, calls) =>
  calls.filter(({ name, file }) => !(name.endsWith("sync") && files.test(file)));

describe.each(["jsonl", "sqlite"])("on %s", (backend) => {
  test("each change is synced in an order that power loss cannot spoil", async ({ skip }) => {
    needStrace(skip);
    const root = tempDir();
    // Enough for SQLite to make a checkpoint and use its log again, and for JSON Lines to rewrite the session.
    const calls = await trace({ backend, directory: join(root, "new", "store"), bulkMiB: 10 });
    const { broken, acknowledged } = judge(calls, root);
    expect(broken).toEqual([]);
    expect([...new Set(acknowledged)]).toEqual([
      "create",
      "commit",
      "bulk",
      "import",
      "redact",
      "delete",
      "prune",
    ]);
    const bulk = calls.slice(
      ...["commit", "import"].map((step) => calls.findIndex(({ data }) => stepOf(data) === step)),
    );
    expect(bulk.some(({ name, file }) => name === "fsync" && /\.(db|draft)$/.test(file))).toBe(true);

    for (const [files, rule] of [...RESTS_ON[backend], [/\/store$/, NAME], [/\/new$/, NAME]])
      expect(judge(withoutSyncsOf(files, calls), root).broken, `without syncs of ${files}`).toContain(rule);
    const unsynced = await trace({ backend, directory: join(root, "other"), durability: "process" });
    expect(judge(unsynced, root).broken).toEqual(expect.arrayContaining([CONTENT, NAME]));
  });

  test("a migration is synced before it is acknowledged", async ({ skip }) => {
    needStrace(skip);
    const migrate = async (durability) => {
      const directory = tempDir();
      if (backend === "jsonl") cpSync(join(SAMPLES, "jsonl"), directory, { recursive: true });
      else cpSync(join(SAMPLES, "store.db"), join(directory, "store.db"));
      return judge(await trace({ backend, directory, durability, migrateOnly: true }), directory);
    };
    expect(await migrate("power")).toEqual({ broken: [], acknowledged: ["migrate"] });
    expect((await migrate("process")).broken).toContain(backend === "jsonl" ? NAME : CONTENT);
  });
});

/** The note of each session before the first step, and after each. */
const NOTES = [
  {},
  { kept: undefined },
  { kept: "secret-of-kept" },
  { kept: "secret-of-kept", gone: "secret-of-gone" },
  { kept: "redacted", gone: "secret-of-gone" },
  { kept: "redacted" },
];
/** Pages are written by the hundred, and all in the same way. */
const PAGES_PER_LOOK = 7;

/** Checks what a process left after it had acknowledged this many steps, and gives the number that took effect. */
async function expectWhole(directory, acknowledged, where) {
  const repo = await openRepo("sqlite", directory);
  const notes = {};
  try {
    // The next writer finishes an erasure that was cut short.
    for (const { id } of await repo.list())
      notes[id] = await (await repo.open(id)).getValue(value("app", "note"));
    const text = readdirSync(directory).map((name) => readFileSync(join(directory, name), "latin1"));
    const done = NOTES.findIndex((each) => isDeepStrictEqual(each, notes));
    expect([acknowledged, acknowledged + 1], where).toContain(done);
    const [held, erased] = [NOTES[done], NOTES.slice(0, done)].map((each) =>
      [each].flat().flatMap(Object.values),
    );
    for (const secret of erased.filter((note) => note?.startsWith("secret")))
      expect(text.join().includes(secret), `${secret} after ${where}`).toBe(held.includes(secret));
    await repo.create({ id: "new" });
    expect(await checkSqliteFile(join(directory, "store.db")), where).toEqual([]);
    return done;
  } finally {
    await repo.close();
  }
}

// The simulator kills JSON Lines in each call.
describe("a SQLite store that is made, written to and erased from", () => {
  const life = (directory, onStop) =>
    stepThrough((place) => program({ backend: "sqlite", directory: place }), directory, onStop);

  test("is whole between its system calls", async ({ skip }) => {
    needStrace(skip);
    const directory = tempDir();
    const copies = [];
    let [acknowledged, pages] = [0, 0];
    await life(directory, (call) => {
      if (stepOf(call)) acknowledged++;
      else if (call.startsWith("pwrite") && pages++ % PAGES_PER_LOOK !== 0) return;
      copies.push([tempDir(), acknowledged, call]);
      cpSync(directory, copies.at(-1)[0], { recursive: true });
    });
    const reached = new Set();
    for (const copy of copies) reached.add(await expectWhole(...copy));
    expect([...reached]).toEqual([...NOTES.keys()]);
  });

  test.for([
    ["its making", 0, /^pwrite.*\.db>/],
    ["the rebuild for a redaction", 3, /^ftruncate.*-wal>/],
    ["the checkpoint of a delete", 4, /^pwrite.*\.db>/],
  ])("is whole after a SIGKILL in %s", async ([_, steps, fatal], { skip }) => {
    needStrace(skip);
    const directory = tempDir();
    let acknowledged = 0;
    const isKilled = await life(directory, (call) => {
      if (stepOf(call)) acknowledged++;
      return acknowledged === steps && fatal.test(call) ? "kill" : undefined;
    });
    expect(isKilled).toBe(true);
    await expectWhole(directory, steps, "after the kill");
  });
});
