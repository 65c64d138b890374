import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { hunt, isQuick, survey } from "./hunt.mjs";
import { buildWithSwitches, listMutants, PACKAGES, sample } from "./mutants.mjs";
import {
  deathsReport,
  idsIn,
  notesOn,
  score,
  shortPath,
  survivorsReport,
  unreachedReport,
} from "./report.mjs";
import { startTester } from "./tester.mjs";

/** The packages whose tests are used, from the lowest layer up. The tests of the others need processes or PostgreSQL. */
const TESTED = "core runtime host keelson server cli provider-suite ai-sdk pi-ai mcp".split(" ");

export async function run(names, options) {
  const startedAt = Date.now();
  const mutants = [];
  for (const name of names) mutants.push(...(await choose(name, options)));
  if (mutants.length === 0) throw new Error("No mutant matches.");
  for (const [number, mutant] of mutants.entries())
    Object.assign(mutant, { number, reachedBy: new Set(), testsPassed: 0 });

  const isWhole = !options.only && !options.survivors && !options.tests;
  const byPackage = names.map((name) => [name, mutants.filter((mutant) => mutant.name === name)]);
  const describe = options.uncovered ? unreachedReport : survivorsReport;
  const notes = [];
  // A run takes long, so one that is stopped leaves what it has found so far.
  function save(state) {
    if (!isWhole) return;
    mkdirSync(options.out, { recursive: true });
    const write = (file, text) => writeFileSync(join(options.out, `${file}.md`), `${text}\n`);
    write(`left-out-${names.join("-")}`, notes.join("\n"));
    for (const [name, own] of byPackage) {
      const title = options.uncovered ? name : `${name}, seed ${options.seed}`;
      write(
        `${options.uncovered ? "uncovered" : "survivors"}-${name}`,
        `# ${title}${state}\n\n${describe(own)}`,
      );
      if (!options.uncovered) write(`killed-${name}`, deathsReport(own));
    }
  }

  await test(names, mutants, options, (more) => {
    notes.push(...more);
    if (options.tests) for (const note of more) console.error(note);
    save(", UNFINISHED");
  });
  save("");
  if (!isWhole) console.log(deathsReport(mutants));
  for (const [name, own] of byPackage) console.log(`\n# ${name}\n\n${describe(own)}`);
  if (!options.uncovered) for (const [name, own] of byPackage) console.log(`${name}: ${score(own)}`);
  console.log(`That took ${Math.round((Date.now() - startedAt) / 1000)} s.`);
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

/** `onProgress` is given a line for each test that was left out, or whose failure did not hold up. */
async function test(names, mutants, options, onProgress) {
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

  const alive = () => mutants.filter(({ death }) => !death).length;
  let sinceMs = Date.now();
  async function face(file, tests, kind, leftOut) {
    const doubts = options.uncovered ? [] : await hunt(tester, file, tests, mutants);
    const seconds = ((Date.now() - sinceMs) / 1000).toFixed(1);
    console.error(
      `${shortPath(file)}: ${tests.length} ${kind} tests, ${seconds} s, ${alive()} mutants alive`,
    );
    sinceMs = Date.now();
    onProgress([...notesOn("Left out", file, leftOut), ...notesOn("Doubted", file, doubts)]);
  }
  // Slow tests come last, when few mutants are left.
  const later = [];
  for (const file of files) {
    if (alive() === 0) break;
    const { tests, leftOut } = await survey(tester, file, mutants);
    await face(file, tests.filter(isQuick), "quick", leftOut);
    later.push([file, tests.filter((test) => !isQuick(test))]);
  }
  for (const [file, tests] of later)
    if (tests.length > 0 && !options.uncovered) await face(file, tests, "slow", []);
  await tester.close();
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
