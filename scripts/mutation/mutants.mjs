// StrykerJS finds the mutants of a package's source, and puts each of them behind a switch.
import { createHash } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { Instrumenter } from "@stryker-mutator/instrumenter";
import { build } from "esbuild";
import { bundleOptions, entriesOf } from "../bundle-options.mjs";

export const PACKAGES = join(import.meta.dirname, "../../packages");

const stryker = new Instrumenter({ debug() {}, info() {}, warn: console.warn, isDebugEnabled: () => false });
const OPTIONS = { plugins: null, excludedMutations: [], ignorers: [] };
// Stryker lists a mutant that is ignored, and spares itself the work of placing it.
const ONLY_LIST = { ...OPTIONS, ignorers: [{ shouldIgnore: () => "only listed" }] };

const sha = (...parts) => createHash("sha256").update(JSON.stringify(parts)).digest("hex");

/**
 * Every mutant in the source files of a package whose paths are `wanted`, in the order of the source. A mutant's id comes from
 * the text of its line and not from the line's number, so it outlasts changes elsewhere in the file.
 */
export async function listMutants(name, wanted) {
  const source = join(PACKAGES, name, "src");
  const files = readdirSync(source, { recursive: true }).filter((file) => file.endsWith(".ts"));
  const mutants = [];
  for (const file of files.sort()) {
    if (!wanted(`${name}/${file}`)) continue;
    const path = join(source, file);
    const content = readFileSync(path, "utf8");
    const lines = content.split("\n");
    const seen = new Map();
    const listed = await stryker.instrument([{ name: path, content, mutate: true }], ONLY_LIST);
    for (const { location, mutatorName, replacement } of listed.mutants) {
      const { start, end } = location;
      const spanned = lines.slice(start.line, end.line + 1);
      const original = [...spanned.slice(0, -1), spanned.at(-1).slice(0, end.column)]
        .join("\n")
        .slice(start.column);
      const key = sha(spanned[0].trim(), original.split("\n")[0], mutatorName, replacement);
      seen.set(key, (seen.get(key) ?? 0) + 1);
      const id = `${name}/${file}#${sha(key, seen.get(key)).slice(0, 8)}`;
      mutants.push({ id, name, file, path, location, line: spanned[0], mutatorName, original, replacement });
    }
  }
  return mutants;
}

/** A uniform sample. It ranks by a hash of the id, so a small change to the source leaves most of it as it was. */
export function sample(mutants, seed, size) {
  const ranks = mutants.map(({ id }) => sha(seed, id));
  const chosen = new Set(ranks.toSorted().slice(0, size));
  return mutants.filter((_, index) => chosen.has(ranks[index]));
}

/**
 * Bundles a package into `directory`, with a switch for each of its `mutants`.
 * @returns For each entry point of the package, built or as source, the file that takes its place.
 */
export async function buildWithSwitches(name, mutants, directory) {
  const root = join(PACKAGES, name);
  const load = async ({ path }) => {
    const own = mutants.filter((mutant) => mutant.path === path);
    return own.length > 0 ? { contents: await withSwitches(path, own), loader: "ts" } : undefined;
  };
  await build({
    ...bundleOptions(root),
    outdir: join(directory, name),
    // Each load keeps the switches of its own job, so work that a test leaves behind cannot reach those of the next.
    banner: { js: "const isMutantOn = globalThis.isMutantOn;" },
    plugins: [{ name: "switches", setup: (plugin) => plugin.onLoad({ filter: /\.ts$/ }, load) }],
  });
  return entriesOf(root).flatMap((entry) =>
    [`dist/${entry}.js`, `src/${entry}.ts`].map((path) => [
      join(root, path),
      join(directory, name, `${entry}.js`),
    ]),
  );
}

/** Stryker's switches let one mutant be on at a time. Ours take their place, and go by each mutant's `number`. */
async function withSwitches(path, mutants) {
  const keyOf = ({ location, mutatorName, replacement }) => sha(location, mutatorName, replacement);
  const unplaced = [...mutants];
  const keys = new Map(mutants.map((mutant) => [mutant, keyOf(mutant)]));
  const file = { name: path, content: readFileSync(path, "utf8"), mutate: mutants.map((m) => m.location) };
  const placed = await stryker.instrument([file], { ...OPTIONS, noHeader: true });
  const switches = new Map();
  for (const mutant of placed.mutants) {
    const key = keyOf(mutant);
    const index = unplaced.findIndex((wanted) => keys.get(wanted) === key);
    // Stryker also places the mutants that lie inside the range of a wanted one.
    switches.set(mutant.id, index < 0 ? "false" : `isMutantOn(${unplaced.splice(index, 1)[0].number})`);
  }
  const code = placed.files[0].content
    .replace(/stryMutAct_\w+\("(\d+)"\)/g, (_, id) => switches.get(id))
    .replace(/stryCov_\w+\([^)]*\)/g, "void 0");
  const missing = mutants.find(({ number }) => !code.includes(`isMutantOn(${number})`));
  if (missing) throw new Error(`Stryker did not place ${missing.id}. Has the file just changed?`);
  return code;
}
