import { expect, test } from "vitest";
import { simulator } from "./simulator.ts";

async function stories(kind, seed, runs) {
  const { status, output } = await simulator({ kind, seed, runs, story: true });
  expect(status, output.slice(-2000)).toBe(0);
  return output
    .slice(0, output.lastIndexOf("\n\n"))
    .split(/\n?^(?= +0 \{)/m)
    .map((story) => {
      // Some kinds leave ids to chance, so each is named by its first appearance.
      const ids = new Map();
      const name = (id) => ids.get(id) ?? ids.set(id, `id${ids.size}`).get(id);
      return story.replace(/[0-9a-f]{8}-[0-9a-f-]{27}|\b[0-9A-Za-z]{21}\b/g, name);
    });
}

test.each([
  ["harness", 80],
  ["host", 30],
  ["cluster", 20],
  ["files", 80],
])("a seed of the kind %s tells the same story, alone or after other runs", async (kind, runs) => {
  const all = await stories(kind, 1, runs);
  expect(new Set(all).size).toBe(runs);
  expect(await stories(kind, 6, runs - 5)).toEqual(all.slice(5));
});

test.each([
  [{ kind: "nonesuch" }, "harness, host, cluster, files"],
  [{ runs: "many" }, "a whole --runs"],
])("%j is refused, with what to pass", async (options, advice) => {
  expect(await simulator(options)).toEqual({ status: 2, output: expect.stringContaining(advice) });
});
