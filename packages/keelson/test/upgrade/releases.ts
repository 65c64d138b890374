// Builds a release from the repository's history, so that a test can run the very code that users have.
import { execFileSync, spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { buildSync } from "esbuild";

/** Add each release here once it is published. */
const RELEASES = [{ version: "0.1.0", commit: "df40364a624bd354396cf9280d1f33daa68abccb" }];

export const THIS_CHECKOUT = fileURLToPath(new URL("library.mjs", import.meta.url));
const ROOT = join(import.meta.dirname, "../../../..");
/** From here, a release finds its third-party packages among this checkout's, so SQLite is not compiled again. */
const CACHE = join(ROOT, "node_modules/.cache/releases");

const readJson = (...path) => JSON.parse(readFileSync(join(...path), "utf8"));

/** Each release, and whether this checkout has its commit. If it has not, it says so, and in CI it throws. */
export function findReleases() {
  return RELEASES.map(({ version, commit }) => {
    const isThere = spawnSync("git", ["cat-file", "-e", `${commit}^{tree}`], { cwd: ROOT }).status === 0;
    if (!isThere) {
      const why = `the upgrade from ${version}. It needs Git and commit ${commit}: run \`git fetch --unshallow\`, or test in a full clone.`;
      if (process.env.CI) throw new Error(`CI may not skip ${why}`);
      process.stderr.write(`Skipped ${why}\n`);
    }
    return { version, commit, isThere };
  });
}

/** The path of the release's `library.mjs`, which is built unless the cache has it. */
export function buildRelease(commit) {
  const recipe = createHash("sha256");
  for (const file of [import.meta.filename, THIS_CHECKOUT, join(ROOT, "package-lock.json")])
    recipe.update(readFileSync(file));
  const built = join(CACHE, `${commit}-${recipe.digest("hex").slice(0, 8)}.mjs`);
  if (existsSync(built)) return built;

  mkdirSync(CACHE, { recursive: true });
  const sources = mkdtempSync(join(CACHE, "sources-"));
  try {
    const archive = join(sources, "sources.tar");
    execFileSync("git", ["archive", "-o", archive, commit, "packages", "package-lock.json"], { cwd: ROOT });
    execFileSync("tar", ["-xf", archive], { cwd: sources });
    const outfile = join(sources, "library.mjs");
    const { metafile } = buildSync({
      entryPoints: [THIS_CHECKOUT],
      outfile,
      bundle: true,
      platform: "node",
      format: "esm",
      packages: "external",
      alias: entryPointsIn(sources),
      tsconfigRaw: {},
      // A release's errors are told apart by their classes' names.
      keepNames: true,
      metafile: true,
    });
    checkImports(sources, Object.values(metafile.outputs)[0].imports);
    // Whole or not at all, since another run of the tests may be looking for it.
    renameSync(outfile, built);
    return built;
  } finally {
    rmSync(sources, { recursive: true, force: true });
  }
}

/** The source file behind each name that the release's packages export. */
function entryPointsIn(sources) {
  const entryPoints = {};
  for (const folder of readdirSync(join(sources, "packages"))) {
    const directory = join(sources, "packages", folder);
    const { name, exports = {} } = readJson(directory, "package.json");
    for (const [path, { default: file }] of Object.entries(exports))
      entryPoints[name + path.slice(1)] = join(directory, file.replace(/^\.\/dist(.*)\.js$/, "src$1.ts"));
  }
  return entryPoints;
}

/** Refuses to lend a release a package across a breaking change, or any package of Keelson itself. */
function checkImports(sources, imports) {
  const [then, now] = [sources, ROOT].map((directory) => readJson(directory, "package-lock.json").packages);
  const seriesOf = (locked) => /^(?:0\.)?\d+/.exec(locked?.version)?.[0];
  for (const { path } of imports) {
    if (path.startsWith("node:")) continue;
    const place = `node_modules/${/^(?:@[^/]+\/)?[^/]+/.exec(path)[0]}`;
    if (!seriesOf(then[place]) || seriesOf(then[place]) !== seriesOf(now[place]))
      throw new Error(
        `The release needs ${path} ${then[place]?.version}, and this checkout has ${now[place]?.version}. Install the release's version under another name, and add that to the aliases in ${import.meta.filename}.`,
      );
  }
}
