// Each run stores more than its heap can hold. `FULL_SIZE=1` runs all of them at 400 MB under a 200 MB heap.
import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { usePostgres } from "../../../storage-postgres/test/setup.ts";
import { tempDir } from "../support.ts";

const { postgres, test: withPostgres } = usePostgres("the test of a large session on Postgres");
const CHILD = join(import.meta.dirname, "large-session.mjs");
const FULL = { heapMb: 200, count: 80, bytes: 5_000_000 };
const SIZE = process.env.FULL_SIZE ? FULL : { heapMb: 64, count: 72, bytes: 1_000_000, history: 8_000_000 };
const ALL = { kind: "completed", whole: SIZE.count, errors: 0 };

/** Runs a scenario until it is killed near its end, and again to its end. */
async function killAndFinish({ heapMb, backend = "sqlite", hosted, ...rest }) {
  const store = backend === "postgres" ? postgres.newUrl() : join(tempDir(), "store");
  const flags = Object.entries({ ...rest, backend, store }).map(([name, value]) => `--${name}=${value}`);
  const args = [`--max-old-space-size=${heapMb}`, CHILD, ...flags, ...(hosted ? ["--hosted"] : [])];
  const run = (...more) => promisify(execFile)(process.execPath, [...args, ...more]);
  await expect(run(`--killAt=${rest.count}`)).rejects.toMatchObject({ signal: "SIGKILL", stderr: "" });
  return JSON.parse((await run()).stdout);
}

test("80 results with 5 MB of details each complete under a host with a 200 MB heap", async () => {
  expect(await killAndFinish({ ...FULL, scenario: "details", hosted: true })).toEqual({ ...ALL, whole: 80 });
});

test("large details complete on JSONL", async () => {
  expect(await killAndFinish({ ...SIZE, scenario: "details", backend: "jsonl" })).toEqual(ALL);
});

withPostgres("large details complete on Postgres", async () => {
  expect(await killAndFinish({ ...SIZE, scenario: "details", backend: "postgres", hosted: true })).toEqual(
    ALL,
  );
});

test.each([
  ["large details that all wait for their batch's first call", "batch"],
  ["subagents that each read a large result", "subagents"],
  ["subagents that each read a large result and then wait for approval", "waitingSubagents"],
])("%s complete", async (_, scenario) => {
  expect(await killAndFinish({ ...SIZE, scenario })).toEqual(ALL);
});

test("a call's large memos are all there for its replay", async () => {
  expect(await killAndFinish({ ...SIZE, scenario: "memos" })).toEqual({ ...ALL, whole: 0 });
});

test.runIf(SIZE === FULL).each([
  ["images", {}, ALL],
  ["custom", {}, ALL],
  ["inbox", { count: 130, bytes: 1_000_000 }, { ...ALL, whole: 0 }],
  ["batchText", {}, { ...ALL, whole: 6, errors: 74 }],
  ["details", { count: 1600, bytes: 250_000 }, { ...ALL, whole: 1600 }],
  ["batch", { count: 1600, bytes: 250_000 }, { ...ALL, whole: 1600 }],
  ["details", { backend: "jsonl" }, ALL],
  ["batch", { backend: "jsonl" }, ALL],
  ["batch", { backend: "postgres" }, ALL],
])("%s %j completes under a host", { timeout: 300_000 }, async (scenario, more, expected) => {
  expect(await killAndFinish({ ...FULL, scenario, hosted: true, ...more })).toEqual(expected);
});
