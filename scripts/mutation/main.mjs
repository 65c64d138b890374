// Mutation testing. It reads the checkout and changes none of its source or builds: the mutants are in bundles of their own.
import { execSync } from "node:child_process";
import { statSync } from "node:fs";
import { join, resolve } from "node:path";
import { parseArgs } from "node:util";

const MUTATED = ["core", "runtime", "host"];
const USAGE = `Usage: npm run mutation -- ${MUTATED.join("|")}... [options]

  --seed N      Which sample to take. The default is 1.
  --sample N    How many mutants of each package to take. The default is 500.
  --survivors   Take the survivors of the last sample instead.
  --only ID     Take the mutants whose id starts so: one mutant, a file or a folder. It can be repeated.
  --tests TEXT  Use only the test files with this in their path. It can be repeated.
  --uncovered   List the code that no test reaches, and switch no mutant on.
  --out FOLDER  Where the reports are kept. A run with --survivors, --only or --tests only prints.`;

const here = import.meta.dirname;
const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    seed: { type: "string", default: "1" },
    sample: { type: "string", default: "500" },
    survivors: { type: "boolean" },
    only: { type: "string", multiple: true },
    tests: { type: "string", multiple: true },
    uncovered: { type: "boolean" },
    out: { type: "string", default: join(here, "reports") },
    help: { type: "boolean" },
  },
});
const names = MUTATED.filter((name) => positionals.includes(name));
const [seed, sample] = [Number(values.seed), Number(values.sample)];
const isValid =
  names.length > 0 && names.length === positionals.length && Number.isInteger(seed) && sample >= 1;
if (values.help || !isValid) {
  console.error(USAGE);
  process.exit(values.help ? 0 : 2);
}

const changedAt = (path) => statSync(join(here, path), { throwIfNoEntry: false })?.mtimeMs ?? 0;
const stdio = ["ignore", 2, 2];
if (changedAt("node_modules/.package-lock.json") < changedAt("package-lock.json"))
  execSync("npm ci --ignore-scripts", { cwd: here, stdio });
execSync("npm run --silent build", { cwd: join(here, "../.."), encoding: "utf8" });

// Stryker is installed only now.
const { run } = await import("./run.mjs");
await run(names, { ...values, seed, sample, out: resolve(values.out) });
