import { execFile } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { expect, test } from "vitest";

const DIRECTORY = fileURLToPath(new URL("../src", import.meta.url));
const SLOW = { timeout: 600_000 };

/** The simulator listens for unhandled rejections, so it gets a process of its own. */
function simulator(...args) {
  return promisify(execFile)(process.execPath, [join(DIRECTORY, "../dist/main.js"), ...args], {
    maxBuffer: 2 ** 26,
  }).then(
    ({ stdout }) => stdout,
    (error) => expect.unreachable(`${error.stdout}${error.message}`),
  );
}

test("2,000 simulated runs break no invariant, and reach every state, fault and check", SLOW, async () => {
  const output = await simulator("--seed", "1", "--runs", "2000");
  expect(output).toMatch(/^2000 runs .*: no violation\.$/m);
  const counts = (group) =>
    new RegExp(`^${group}: (.*)`, "m")
      .exec(output)[1]
      .split(/ \d+(?:, |$)/)
      .slice(0, -1);
  expect(counts("states")).toHaveLength(13);
  expect(counts("call states")).toHaveLength(6);
  expect(counts("waits")).toEqual(
    expect.arrayContaining([
      "child",
      "approval of a subagent",
      "retry of a subagent",
      "sleep",
      "signal",
      "external",
    ]),
  );
  expect(counts("endings")).toHaveLength(10);
  expect(counts("shared commits")).toHaveLength(3);

  const source = readdirSync(DIRECTORY, { recursive: true })
    .filter((name) => name.endsWith(".ts"))
    .map((name) => readFileSync(join(DIRECTORY, name), "utf8"))
    .join("");
  const named = (method) =>
    new Set([...source.matchAll(new RegExp(`\\.${method}\\(\\s*"(.*?)"`, "g"))].map(([, name]) => name));
  expect(new Set(counts("faults"))).toEqual(named("fault").add("power loss that drops commits"));
  // That one is counted only when it fails.
  expect(new Set(counts("checks")).add("no unhandled rejection")).toEqual(named("check"));
});

test("a seed tells the same story, alone or after other runs", SLOW, async () => {
  // Ids are random, so each is named by its first appearance.
  const stories = async (seed, runs) => {
    const output = await simulator("--story", "--seed", `${seed}`, "--runs", `${runs}`);
    return output
      .slice(0, output.lastIndexOf("\n\n"))
      .split(/\n?^(?= +0 \{)/m)
      .map((story) => {
        const ids = new Map();
        const name = (id) => ids.get(id) ?? ids.set(id, `id${ids.size}`).get(id);
        return story.replace(/[0-9a-f]{8}-[0-9a-f-]{27}|\b[0-9A-Za-z]{21}\b/g, name);
      });
  };
  const [all, later] = [await stories(1, 200), await stories(51, 150)];
  expect(new Set(all).size).toBe(200);
  expect(later).toEqual(all.slice(50));
});
