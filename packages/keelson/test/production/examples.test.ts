import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { tempDir } from "../support.ts";

const ROOT = join(import.meta.dirname, "../../../..");
const node = (...args) => promisify(execFile)(process.execPath, args, { cwd: ROOT, timeout: 50_000 });

async function example(name, ...args) {
  const { stdout } = await node("--import", "tsx", `docs/examples/${name}.ts`, ...args);
  return stdout.trim().split("\n");
}

test("the examples are well typed", async () => {
  const { stdout } = await node("node_modules/.bin/tsc", "-p", "docs/examples").catch((failure) => failure);
  expect(stdout).toBe("");
});

test("the support bot refunds once, after an approval in a later process", async () => {
  const store = join(tempDir(), "support.db");
  expect(await example("support-bot", store, "ask")).toEqual(['Waiting: refund {"order":"7","cents":4500}']);
  expect(await example("support-bot", store, "approve")).toEqual([
    "Refunded 4500 cents for order 7.",
    "To ticket-42: Your refund is on its way.",
  ]);
  expect(await example("support-bot", store, "approve")).toEqual([""]);
});

test("the research batch does each job once", async () => {
  const store = join(tempDir(), "research.db");
  const topics = ["tides", "keels", "rigging"];
  const reports = topics.map((topic) => `${topic}: covered, see archive/${topic}.txt`);
  const first = await example("research-batch", store);
  expect(first.slice(0, 3).sort()).toEqual(topics.map((topic) => `Searching for ${topic}`).sort());
  expect(first.slice(3)).toEqual(reports);
  expect(await example("research-batch", store)).toEqual(reports);
});

test("the crash test passes, and fails once its idempotency key is gone", async () => {
  expect((await example("crash-test"))[0]).toMatch(/^One refund in each of \d{2,} trials/);
  const source = readFileSync(join(ROOT, "docs/examples/crash-test.ts"), "utf8");
  const broken = source.replace("call.invocationId", "String(payments.size)").replace("<string, string>", "");
  await expect(node("--input-type=module", "--eval", broken)).rejects.toThrow(
    /CrashTestFailed: The scenario failed with a crash/,
  );
});
