// An install from git takes only the repository's root, so its manifest mirrors the workspaces'. Run this to update it.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { OPTIONAL, outsideDependencies, ROOT, readManifest, WORKSPACES } from "./workspaces.mjs";

const sorted = (pairs) => Object.fromEntries(pairs.sort(([a], [b]) => (a < b ? -1 : 1)));
const needs = (optional) =>
  WORKSPACES.filter(({ folder }) => OPTIONAL.includes(folder) === optional).flatMap(outsideDependencies);

/** Each specifier by which a workspace is imported, with its file under the root's dist/. */
export const ENTRY_POINTS = WORKSPACES.flatMap(({ folder, manifest }) =>
  Object.entries(manifest.exports ?? {}).map(([subpath, target]) => ({
    folder,
    specifier: manifest.name + subpath.slice(1),
    file: `./dist/${folder}/${target.default.slice(2)}`,
  })),
);

const dependencies = sorted(needs(false));
// A page's libraries take any version, so that no application is refused an install for a chat that it does not use.
const ofPages = Object.entries(
  WORKSPACES.find(({ folder }) => folder === "server").manifest.peerDependencies,
);
const peerDependencies = sorted([...needs(true), ...ofPages].filter(([name]) => !(name in dependencies)));
const exported = ENTRY_POINTS.filter(
  ({ folder, specifier }) =>
    ["keelson", "session", ...OPTIONAL].includes(folder) && !specifier.endsWith("/internal"),
);

/** The root's fields that follow from the workspaces. `@keelson/x` becomes `keelson/x`. */
export const MIRRORED = {
  version: WORKSPACES.find(({ folder }) => folder === "keelson").manifest.version,
  exports: sorted(
    exported.map(({ specifier, file }) => [
      specifier.replace(/^@?keelson/, "."),
      { types: file.replace(/\.js$/, ".d.ts"), default: file },
    ]),
  ),
  dependencies,
  peerDependencies,
  peerDependenciesMeta: sorted(Object.keys(peerDependencies).map((name) => [name, { optional: true }])),
};

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  writeFileSync(
    join(ROOT, "package.json"),
    `${JSON.stringify({ ...readManifest(ROOT), ...MIRRORED }, null, 2)}\n`,
  );
}
