import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { hunt, isQuick, survey } from "./hunt.mjs";
import { buildWithSwitches, listMutants, PACKAGES, sample } from "./mutants.mjs";
import {
  describeDeath,
  describeSurvivor,
  describeUnreached,
  idsIn,
  oneLine,
  score,
  shortPath,
} from "./report.mjs";
import { startTester } from "./tester.mjs";

/** The packages whose tests are used, from the lowest layer up. The tests of the others need processes or PostgreSQL. */
const TESTED = "core runtime host keelson server cli provider-suite ai-sdk pi-ai mcp".split(" ");

export async function run(names, options) {
  const startedAt = Date.now();
  const mutants = [];
  for (const name of names) mutants.push(...(await choose(name, options)));
  if (mutants.length === 0) throw new Error("No mutant matches.");
  for (const [number, mutant] of mutants.entries()) Object.assign(mutant, { number, reachedBy: new Set() });

  const notes = await test(names, mutants, options);

  const isWhole = !options.only && !options.survivors && !options.tests;
  const save = (file, text) => isWhole && writeFileSync(join(options.out, file), `${text}\n`);
  mkdirSync(options.out, { recursive: true });
  save(`left-out-${names.join("-")}.md`, notes.join("\n"));
  const scores = [];
  for (const name of names) {
    const own = mutants.filter((mutant) => mutant.name === name);
    if (options.uncovered) {
      const text = `# ${name}\n\n${describeUnreached(own)}`;
      save(`uncovered-${name}.md`, text);
      console.log(text);
      continue;
    }
    const survivors = own.filter(({ death }) => !death).map(describeSurvivor);
    const deaths = own.filter(({ death }) => death).map(describeDeath);
    save(
      `survivors-${name}.md`,
      [`# ${name}, seed ${options.seed}\n\n${score(own)}\n`, ...survivors].join("\n"),
    );
    save(`killed-${name}.md`, deaths.join("\n"));
    console.log([...survivors, ...(isWhole ? [] : deaths)].join("\n"));
    scores.push(`${name}: ${score(own)}`);
  }
  console.log(["", ...scores, `That took ${Math.round((Date.now() - startedAt) / 1000)} s.`].join("\n"));
  if (isWhole) console.log(`The reports are in ${options.out}.`);
}

async function choose(name, { only, survivors, uncovered, seed, sample: size, out }) {
  const last = survivors && idsIn(readFileSync(join(out, `survivors-${name}.md`), "utf8"));
  const filters = [only, last].filter(Boolean);
  const mayHold = (file) => (start) => file.startsWith(start) || start.startsWith(file);
  const all = await listMutants(name, (file) => filters.every((starts) => starts.some(mayHold(file))));
  if (filters.length === 0) {
    console.error(`${name} has ${all.length} mutants.`);
    return uncovered ? all : sample(all, seed, size);
  }
  for (const start of only?.filter((id) => id.startsWith(`${name}/`)) ?? last)
    if (!all.some(({ id }) => id.startsWith(start))) console.error(`${start} is no longer in the source.`);
  return all.filter(({ id }) => filters.every((starts) => starts.some((start) => id.startsWith(start))));
}

async function test(names, mutants, options) {
  const files = testFiles(names).filter((file) => options.tests?.some((part) => file.includes(part)) ?? true);
  if (files.length === 0) throw new Error("No test file matches.");
  // The bundles must lie in the checkout to find their dependencies. Git ignores this folder.
  const cache = join(PACKAGES, "../.turbo");
  mkdirSync(cache, { recursive: true });
  const [bundles, scratch] = [cache, tmpdir()].map((parent) => mkdtempSync(join(parent, "mutation-")));
  process.on("exit", () => {
    for (const directory of [bundles, scratch]) rmSync(directory, { recursive: true, force: true });
  });
  for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));
  const replacements = await Promise.all(names.map((name) => buildWithSwitches(name, mutants, bundles)));
  const tester = await startTester(new Map(replacements.flat()), scratch);

  const notes = await takeThrough(files, tester, mutants, options);
  await tester.close();
  return notes;
}

/** Resolves with a line for each test that was left out, or whose failure did not hold up. */
async function takeThrough(files, tester, mutants, { tests: wanted, uncovered }) {
  const notes = [];
  function note(what, file, failures) {
    for (const { name = "the file", message } of failures) {
      notes.push(`- ${what}: ${shortPath(file)}, "${name}". ${oneLine(`${message}`)}`);
      if (wanted) console.error(notes.at(-1));
    }
  }
  const alive = () => mutants.filter(({ death }) => !death).length;
  let sinceMs = Date.now();
  async function face(file, tests, kind) {
    if (!uncovered) note("Doubted", file, await hunt(tester, file, tests, mutants));
    const seconds = ((Date.now() - sinceMs) / 1000).toFixed(1);
    console.error(
      `${shortPath(file)}: ${tests.length} ${kind} tests, ${seconds} s, ${alive()} mutants alive`,
    );
    sinceMs = Date.now();
  }

  // Slow tests come last, when few mutants are left.
  const later = [];
  for (const file of files) {
    if (alive() === 0) break;
    const { tests, leftOut } = await survey(tester, file, mutants);
    note("Left out", file, leftOut);
    await face(file, tests.filter(isQuick), "quick");
    later.push([file, tests.filter((test) => !isQuick(test))]);
  }
  for (const [file, tests] of later) if (tests.length > 0 && !uncovered) await face(file, tests, "slow");
  return notes;
}

function testFiles(names) {
  const tested = TESTED.slice(Math.min(...names.map((name) => TESTED.indexOf(name))));
  const files = tested.flatMap((name) => {
    const directory = join(PACKAGES, name, "test");
    const paths = readdirSync(directory, { recursive: true }).filter((path) => path.endsWith(".test.ts"));
    return paths.sort().map((path) => join(directory, path));
  });
  // `on-disk` repeats other files more slowly, and a mocked module would stay mocked for the files after it.
  return files.filter(
    (file) => !file.includes("/on-disk/") && !readFileSync(file, "utf8").includes("vi.mock("),
  );
}
