import fc from "fast-check";
import { expect, test } from "vitest";
import { everything, piRecords, toLines } from "./pi-files.ts";
import { STORES, workspace } from "./support.ts";

// FUZZ_RUNS and FUZZ_SEED make for a longer search.
const runs = {
  numRuns: Number(process.env.FUZZ_RUNS ?? 60),
  seed: Number(process.env.FUZZ_SEED ?? 1),
  endOnFailure: true,
};
const timeout = runs.numRuns * 2000;
const JUNK = [
  undefined,
  null,
  true,
  -1,
  1e308,
  "",
  "r1",
  "r9",
  "compaction",
  "user",
  [],
  [null],
  {},
  { type: "text" },
];

const position = fc.noBias(fc.nat());
const damage = fc.record({
  kind: fc.noBias(fc.constantFrom("cut", "flip", "drop", "repeat", "swap", "field", "field", "field")),
  at: position,
  other: position,
  store: fc.constantFrom(...STORES),
});

/** Every place in some JSON, as its holder and its key. */
const places = (data) =>
  Object.entries(data).flatMap(([key, value]) => [
    [data, key],
    ...(value && typeof value === "object" ? places(value) : []),
  ]);

function spoil(original, { kind, at, other }) {
  const records = structuredClone(original);
  const [a, b] = [at % records.length, other % records.length];
  if (kind === "drop") records.splice(a, 1);
  if (kind === "repeat") records.splice(a, 0, records[b]);
  if (kind === "swap") [records[a], records[b]] = [records[b], records[a]];
  if (kind === "field") {
    const all = places(records);
    const [holder, key] = all[at % all.length];
    holder[key] = JUNK[other % JUNK.length];
  }
  const bytes = Buffer.from(toLines(records));
  if (kind === "flip") bytes[at % bytes.length] ^= 1 << (other % 8);
  return kind === "cut" ? bytes.subarray(0, at % bytes.length) : bytes;
}

/** Imports a spoiled file. A refusal must be one line that names the file, and must leave no session. */
async function attempt(w, records, how) {
  w.write("input.jsonl", spoil(records, how));
  const { code, stdout, stderr } = await w.run(
    "import",
    "input.jsonl",
    "--store",
    how.store,
    "--session",
    "s",
    "--json",
  );
  if (code === 0) return JSON.parse(stdout);
  expect({ code, stderr }).toEqual({
    code: 1,
    stderr: expect.stringMatching(/^keelson: input\.jsonl.*\.\n$/),
  });
  expect(stderr).not.toMatch(/Cannot (read|use)|is not (a function|iterable)/);
  expect(await w.ids(how.store)).toEqual([]);
  return undefined;
}

test("a spoiled export is refused, or gives exactly the session", { timeout }, async () => {
  const w = workspace({ inProcess: true });
  await w.chat("source.db", "s");
  const original = await w.records("source.db", "s");
  const records = (await w.ok("export", "--store", "source.db", "--session", "s"))
    .trim()
    .split("\n")
    .map(JSON.parse);
  await fc.assert(
    fc.asyncProperty(damage, async (how) => {
      if (!(await attempt(w, records, how))) return;
      expect(await w.records(how.store, "s")).toEqual(original);
      await w.repo(how.store, (repo) => repo.delete("s"));
    }),
    runs,
  );
});

test("a spoiled pi file is refused, or keeps every whole line and takes a next prompt", {
  timeout,
}, async () => {
  const w = workspace({ inProcess: true });
  let accepted = 0;
  await fc.assert(
    fc.asyncProperty(fc.constantFrom(1, 2, 3), damage, async (version, how) => {
      const report = await attempt(w, piRecords(version, everything(version)), how);
      if (!report) return;
      accepted++;
      const torn = report.notes.some((note) => note.includes("torn"));
      expect(report.entries).toBeGreaterThanOrEqual(
        w.read("input.jsonl").trim().split("\n").length - (torn ? 2 : 1),
      );
      await w.nextRequest(how.store, "s");
      await w.repo(how.store, (repo) => repo.delete("s"));
    }),
    runs,
  );
  expect(accepted).toBeGreaterThan(0);
  expect(accepted).toBeLessThan(runs.numRuns);
});
