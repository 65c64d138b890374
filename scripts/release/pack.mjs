// npm run pack [-- DIRECTORY]: one tarball for each package. Those that only some users want go under optional/.
import { execFileSync } from "node:child_process";
import { cpSync, mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { OPTIONAL, ROOT, WORKSPACES } from "./workspaces.mjs";

const out = resolve(process.argv[2] ?? join(ROOT, "tarballs"));
for (const { folder, directory, manifest } of WORKSPACES) {
  const stage = mkdtempSync(join(tmpdir(), "keelson-pack-"));
  for (const part of ["package.json", ...manifest.files])
    cpSync(join(directory, part), join(stage, part), { recursive: true });
  for (const part of ["LICENSE", "README.md"]) cpSync(join(ROOT, part), join(stage, part));
  const destination = OPTIONAL.includes(folder) ? join(out, "optional") : out;
  mkdirSync(destination, { recursive: true });
  const name = execFileSync("npm", ["pack", "--silent", "--pack-destination", destination], {
    cwd: stage,
    encoding: "utf8",
  });
  rmSync(stage, { recursive: true });
  console.log(join(destination, name.trim()));
}
