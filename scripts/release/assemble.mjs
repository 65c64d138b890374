// Copies the built workspaces into one dist/ at the root, which is what an install from git delivers.
import assert from "node:assert/strict";
import { cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join, posix } from "node:path";
import { ENTRY_POINTS, MIRRORED } from "./root-manifest.mjs";
import { outsideDependencies, ROOT, readManifest, WORKSPACES } from "./workspaces.mjs";

const root = readManifest(ROOT);
for (const [field, value] of Object.entries(MIRRORED)) {
  assert.deepEqual(
    root[field],
    value,
    `"${field}" of package.json is out of date. Run node scripts/release/root-manifest.mjs`,
  );
}

process.chdir(ROOT);
rmSync("dist", { recursive: true, force: true });
for (const { folder, directory, manifest } of WORKSPACES) {
  for (const part of manifest.files)
    cpSync(join(directory, part), join("dist", folder, part), { recursive: true });
}
// The command reads its version from here.
writeFileSync("dist/cli/package.json", JSON.stringify({ type: "module", version: root.version }));

for (const path of readdirSync("dist", { recursive: true })) {
  if (!/\.(?:js|d\.ts)$/.test(path)) continue;
  const file = posix.join("dist", path.replaceAll("\\", "/"));
  const source = readFileSync(file, "utf8")
    .replace(/(?<=\bfrom "|\bimport\(")(?:@keelson\/[^"]+|keelson(?:\/[^"]+)?)(?=")/g, (specifier) => {
      const target = ENTRY_POINTS.find((entry) => entry.specifier === specifier);
      assert.ok(target, `${file} imports ${specifier}, which no workspace exports`);
      return posix.relative(posix.dirname(file), target.file);
    })
    // Here an optional package is present already, and what the user has to install is its dependencies.
    .replace(/(?<=loadOptional\(\s*")@keelson\/[^"]+/g, (name) =>
      outsideDependencies(WORKSPACES.find(({ manifest }) => manifest.name === name))
        .filter(([dependency]) => dependency in root.peerDependencies)
        .map(
          ([dependency, range]) =>
            `${dependency}@${range
              .replace(/^[~^]/, "")
              .split(".")
              .slice(0, range[0] === "^" ? 1 : 2)
              .join(".")}`,
        )
        .join(" "),
    );
  writeFileSync(file, source);
}
