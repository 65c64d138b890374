import { cpSync, existsSync, mkdirSync, mkdtempSync, readFileSync, symlinkSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

const ROOT = fileURLToPath(new URL("../../..", import.meta.url));

/**
 * Copies the built simulator and the packages under it to a temporary directory.
 * @returns That directory, which the caller removes, and the root of the copy within it.
 */
export function copyBuild() {
  const directory = mkdtempSync(join(tmpdir(), "keelson-mutants-"));
  const root = join(directory, "copy");
  // Node looks upwards for a package, so it finds the copies first and other people's packages here.
  symlinkSync(join(ROOT, "node_modules"), join(directory, "node_modules"));
  const names = new Set(["@keelson/simulator"]);
  for (const name of names) {
    const from = join(ROOT, "packages", name.replace("@keelson/", ""));
    const to = join(root, "node_modules", name);
    mkdirSync(to, { recursive: true });
    for (const part of ["dist", "package.json"])
      cpSync(join(from, part), join(to, part), { recursive: true });
    if (existsSync(join(from, "node_modules")))
      symlinkSync(join(from, "node_modules"), join(to, "node_modules"));
    const { dependencies }: { dependencies?: object } = JSON.parse(
      readFileSync(join(from, "package.json"), "utf8"),
    );
    for (const dependency in dependencies) if (dependency.startsWith("@keelson/")) names.add(dependency);
  }
  return { directory, root };
}
