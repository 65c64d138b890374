// Real kills, half on each file backend: npm run kills -- --seed N --kills M. See docs/guarantees.md.
import { parseArgs } from "node:util";
import { killRepeatedly } from "./kill-loop.mjs";

const { values } = parseArgs({
  options: { seed: { type: "string", default: "1" }, kills: { type: "string", default: "1000" } },
});
const [seed, kills] = [Number(values.seed), Number(values.kills)];
if (!Number.isInteger(seed) || !Number.isInteger(kills) || kills < 2) {
  console.error("Pass a whole --seed, and a whole --kills from 2.");
  process.exit(2);
}

for (const [backend, share] of Object.entries({
  jsonl: Math.ceil(kills / 2),
  sqlite: Math.floor(kills / 2),
})) {
  const states = Object.entries(await killRepeatedly(backend, share, seed)).sort();
  console.log(
    `${backend}: ${share} kills, no violation. States left: ${states.map((row) => row.join(" ")).join(", ")}`,
  );
}
