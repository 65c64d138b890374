import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { simulator } from "./simulator.ts";

const SOURCE = fileURLToPath(new URL("../src", import.meta.url));
const SLICE = { harness: 1500, host: 700, cluster: 400, files: 1000 };

test("a slice of each kind breaks no invariant, and together they reach every state, fault and check", {
  timeout: 600_000,
}, async () => {
  const play = async ([kind, runs]) => {
    const { status, output } = await simulator({ kind, runs });
    expect(status, output).toBe(0);
    expect(output).toMatch(new RegExp(`^${runs} runs .*: no violation\\.$`, "m"));
    return output;
  };
  const output = (await Promise.all(Object.entries(SLICE).map(play))).join("");
  const reached = (group) => {
    const lines = [...output.matchAll(new RegExp(`^${group}: (.*)`, "gm"))];
    return new Set(lines.flatMap(([, counts]) => counts.split(/ \d+(?:, |$)/).slice(0, -1)));
  };
  expect(reached("states").size).toBe(13);
  expect(reached("call states").size).toBe(6);
  expect([...reached("waits")]).toEqual(
    expect.arrayContaining([
      "child",
      "approval of a subagent",
      "retry of a subagent",
      "sleep",
      "signal",
      "external",
    ]),
  );
  expect(reached("endings").size).toBe(10);
  expect(reached("shared commits").size).toBe(3);
  expect(reached("guards").size).toBe(10);
  expect(reached("sweeps").size).toBe(3);

  const source = readdirSync(SOURCE, { recursive: true })
    .filter((name) => name.endsWith(".ts"))
    .map((name) => readFileSync(join(SOURCE, name), "utf8"))
    .join("");
  const unreached = (method, group) =>
    [...source.matchAll(new RegExp(`\\.${method}\\(\\s*"(.*?)"`, "g"))]
      .map(([, name]) => name)
      .filter((name) => !reached(group).has(name));
  expect(unreached("fault", "faults")).toEqual([]);
  // That one is counted only when it fails.
  expect(unreached("check", "checks")).toEqual(["no unhandled rejection"]);
});
