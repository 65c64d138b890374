// Shows that the simulator's checks can fail: npm run sim:mutants. Each bug goes into a copy of the build, alone.
import { spawnSync } from "node:child_process";
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { copyBuild } from "./copy-build.ts";
import { MUTANTS } from "./planted-bugs.ts";

const MOST_RUNS = 5000;

/** Words given on the command line pick the bugs whose description holds one. */
const words = process.argv.slice(2);
const { directory, root } = copyBuild();
try {
  for (const [bug, path, code, replacement, invariant] of MUTANTS) {
    if (words.length > 0 && !words.some((word) => bug.includes(word))) continue;
    const { file, original, section } = findBuilt(path);
    if (section.split(code).length !== 2) {
      console.log(`STALE   ${bug}: ${path} does not hold \`${code}\` exactly once. Update this mutant.`);
      process.exitCode = 1;
      continue;
    }
    writeFileSync(file, original.split(section).join(section.split(code).join(replacement)));
    const args = [join(root, "node_modules/@keelson/simulator/dist/main.js"), "--runs", String(MOST_RUNS)];
    const { stdout, stderr, status } = spawnSync(process.execPath, args, { encoding: "utf8" });
    writeFileSync(file, original);
    const [, seed, broken] = /^Seed (\d+) breaks "(.*?)"/.exec(stdout) ?? [];
    if (status === 1 && broken === invariant) {
      console.log(`caught  ${bug}: seed ${seed} breaks "${broken}"`);
    } else {
      console.log(
        `MISSED  ${bug}: expected "${invariant}", got ${broken ? stdout.split("\n")[0] : "nothing"}${stderr}`,
      );
      process.exitCode = 1;
    }
  }
} finally {
  rmSync(directory, { recursive: true });
}

/** The part of a package's bundle that a source file became. The bundler heads each part with that file's path. */
function findBuilt(path: string) {
  const [name = "", ...rest] = path.split("/");
  const dist = join(root, "node_modules/@keelson", name, "dist");
  // A build that was restored from the cache leaves older chunks in place, so only those that are imported count.
  const files = new Set([join(dist, "index.js"), join(dist, "internal/index.js")].filter(existsSync));
  for (const file of files) {
    const original = readFileSync(file, "utf8");
    for (const [, chunk = ""] of original.matchAll(/from "(\.[^"]+)"/g)) files.add(join(file, "..", chunk));
    // Its imports may come earlier, under the same heading.
    const section = original
      .split(/^(?=\/\/ src\/)/m)
      .findLast((part) => part.startsWith(`// ${rest.join("/")}\n`));
    if (section) return { file, original, section };
  }
  return { file: "", original: "", section: "" };
}
