// Runs the tests that an older Node skips, and fails if any of them is skipped here too.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { readdirSync, readFileSync, rmSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { OLD_NODE } from "./old-node.mjs";

assert.ok(!OLD_NODE, `This is Node ${process.version}. Run these tests on 22.19 or later.`);
process.chdir(fileURLToPath(new URL("..", import.meta.url)));
const files = readdirSync("packages", { recursive: true })
  .map((path) => `packages/${path}`)
  .filter((path) => /^packages.[\w-]+.test\b.*\.test\.ts$/.test(path))
  .filter(
    (path) =>
      /^packages.(?:ai-sdk|provider-suite)\b/.test(path) ||
      readFileSync(path, "utf8").includes("old-node.mjs"),
  );
const report = ".turbo/new-node-tests.json";
rmSync(report, { force: true });
const options = ["--reporter=default", "--reporter=json", `--outputFile.json=${report}`];
const vitest = ["node_modules/vitest/vitest.mjs", "run", ...options, ...process.argv.slice(2), ...files];
const { status } = spawnSync(process.execPath, vitest, { stdio: "inherit" });
if (status !== 0) process.exit(status ?? 1);

const skipped = JSON.parse(readFileSync(report, "utf8"))
  .testResults.flatMap(({ assertionResults }) => assertionResults)
  .filter(({ status }) => status !== "passed")
  .map(({ fullName }) => fullName);
assert.deepEqual(skipped, [], `These tests were skipped on Node ${process.version}:\n${skipped.join("\n")}`);
