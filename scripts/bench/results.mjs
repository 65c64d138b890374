// The samples of each case's latest whole measurement. They are kept, outside git, so that a run of some cases can
// rewrite the page.
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { availableParallelism, cpus, totalmem } from "node:os";
import { isDeepStrictEqual } from "node:util";
import { CASES } from "./cases.mjs";
import { percentile } from "./measure.mjs";

const FILE = new URL("results.json", import.meta.url);

export const MACHINE = `Node ${process.versions.node}; ${availableParallelism()} cores of ${cpus()[0].model.trim()}, ${Math.round(totalmem() / 2 ** 30)} GiB, Linux`;

const read = () => (existsSync(FILE) ? JSON.parse(readFileSync(FILE, "utf8")) : {});

export function save(name, runs, samples) {
  const measured = { machine: MACHINE, at: new Date(), plan: CASES[name].plan, runs, samples };
  writeFileSync(FILE, JSON.stringify({ ...read(), [name]: measured }, null, 1));
}

/** The saved cases, as `{ runs, samples }` by name, that were measured here and on today's plan. */
export function saved() {
  const isCurrent = ([name, { machine, plan }]) =>
    machine === MACHINE && isDeepStrictEqual(plan, CASES[name]?.plan);
  return Object.fromEntries(Object.entries(read()).filter(isCurrent));
}

const mapValues = (object, map) =>
  Object.fromEntries(Object.entries(object).map(([key, value]) => [key, map(value, key)]));

/** The median of each figure, by case and subject. A lost delta or an opened session in any round is a miss. */
export const summarize = (measured) =>
  mapValues(measured, ({ samples }) =>
    mapValues(samples, (rounds) =>
      mapValues(rounds[0], (_, figure) =>
        percentile(
          rounds.map((round) => round[figure]),
          { heard: 0, opens: 100 }[figure] ?? 50,
        ),
      ),
    ),
  );
