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

test("the support desk takes a ticket to its end, with a process for each event", async () => {
  const store = join(tempDir(), "support.db");
  let id = "";
  const desk = async (...args) =>
    (await example("support-desk", store, ...args)).join("\n").replace(/ \((\S+)\)$/, (_, key) => {
      id = key;
      return "";
    });
  expect(await desk("order")).toBe("Invoiced order 7.");
  expect(await desk("pay")).toBe("To the customer: Did order 7 arrive whole?");
  expect(await desk("answer", id, "The lid is cracked.")).toBe(
    "To the manager: Refund 4500 cents for order 7?",
  );
  expect(await desk("approve", id, "1500")).toBe("Refunded 1500 cents for order 7.");
  expect(await desk("wait", "3")).toBe("To the customer: Refunded 1500 cents. Is all well now?");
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
