import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));

/** The packages that only some users want. */
export const OPTIONAL = ["server", "mcp", "ai-sdk", "cluster", "storage-postgres"];

export const readManifest = (directory) => JSON.parse(readFileSync(join(directory, "package.json"), "utf8"));

/** The packages that ship. */
export const WORKSPACES = readdirSync(join(ROOT, "packages"))
  .map((folder) => {
    const directory = join(ROOT, "packages", folder);
    return { folder, directory, manifest: readManifest(directory) };
  })
  .filter(({ manifest }) => !manifest.private);

/** What a workspace needs from the registry, as `[name, range]`, through the optional workspaces that it uses too. */
export function outsideDependencies({ manifest }) {
  return Object.entries(manifest.dependencies ?? {}).flatMap(([name, range]) => {
    const inside = WORKSPACES.find((other) => other.manifest.name === name);
    if (!inside) return [[name, range]];
    return OPTIONAL.includes(inside.folder) ? outsideDependencies(inside) : [];
  });
}
