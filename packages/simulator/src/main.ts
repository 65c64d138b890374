// The deterministic simulator: npm run sim -- --kind KIND --seed N --runs M. See docs/guarantees.md.

import { parseArgs } from "node:util";
import { KINDS, type Kind, simulate } from "./simulate.ts";
import type { Coverage } from "./world/world.ts";

const { values } = parseArgs({
  options: {
    kind: { type: "string", default: "harness" },
    seed: { type: "string", default: "1" },
    runs: { type: "string", default: "1000" },
    story: { type: "boolean", default: false },
    "keep-going": { type: "boolean", default: false },
  },
});
const [first, runs] = [Number(values.seed), Number(values.runs)];
if (!Number.isInteger(first) || !Number.isInteger(runs) || first < 0 || runs < 1 || first + runs > 2 ** 32) {
  console.error("Pass a whole --seed from 0 and a whole --runs from 1, which add up to less than 2^32.");
  process.exit(2);
}

if (!Object.hasOwn(KINDS, values.kind)) {
  console.error(`Pass one of these as --kind: ${Object.keys(KINDS).join(", ")}.`);
  process.exit(2);
}
const kind = values.kind as Kind;

const coverage: Coverage = {};
const failures = new Map<string, number>();
let played = 0;
while (played < runs && (failures.size === 0 || values["keep-going"])) {
  const seed = first + played++;
  const lines: string[] | undefined = values.story ? [] : undefined;
  const violation = await simulate(kind, seed, coverage, lines);
  if (lines) console.log(lines.join("\n"));
  if (!violation) continue;
  const earlier = failures.get(violation.invariant) ?? 0;
  failures.set(violation.invariant, earlier + 1);
  if (earlier >= 5) continue;
  console.log(`Seed ${seed} breaks "${violation.invariant}": ${violation.detail}`);
  console.log(`  npm run sim -- --kind ${kind} --seed ${seed} --runs 1 --story`);
}

for (const [group, counts] of values.story ? [] : Object.entries(coverage).sort()) {
  const parts = Object.entries(counts).map(([name, count]) => `${name} ${count}`);
  console.log(`\n${group}: ${parts.sort().join(", ")}`);
}
const { user, system } = process.cpuUsage();
const verdict = [...failures].map(([invariant, count]) => `${count} broke "${invariant}"`).join(", ");
console.log(
  `\n${played} runs from seed ${first} in ${Math.round((user + system) / 1e6)} s of CPU: ${verdict || "no violation"}.`,
);
process.exitCode = failures.size > 0 ? 1 : 0;
