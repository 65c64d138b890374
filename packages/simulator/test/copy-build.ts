import {
  cpSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, onTestFinished } from "vitest";

const ROOT = fileURLToPath(new URL("../../..", import.meta.url));

/** Copies the built simulator and the packages under it for one test, which can then change them. */
export function copyBuild() {
  const directory = mkdtempSync(join(tmpdir(), "keelson-planted-"));
  onTestFinished(() => rmSync(directory, { recursive: true }));
  const modules = join(directory, "copy/node_modules");
  // Node looks upwards for a package, so it finds the copies first and other people's packages here.
  symlinkSync(join(ROOT, "node_modules"), join(directory, "node_modules"));
  const names = new Set(["@keelson/simulator"]);
  for (const name of names) {
    const from = join(ROOT, "packages", name.replace("@keelson/", ""));
    const to = join(modules, name);
    mkdirSync(to, { recursive: true });
    for (const part of ["dist", "package.json"])
      cpSync(join(from, part), join(to, part), { recursive: true });
    if (existsSync(join(from, "node_modules")))
      symlinkSync(join(from, "node_modules"), join(to, "node_modules"));
    const { dependencies } = JSON.parse(readFileSync(join(from, "package.json"), "utf8"));
    for (const dependency in dependencies) if (/^@?keelson\b/.test(dependency)) names.add(dependency);
  }
  return {
    main: join(modules, "@keelson/simulator/dist/main.js"),
    /** Replaces code, as the bundler prints it, in what became of a source file. */
    replace(path, code, replacement) {
      const [name, ...rest] = path.split("/");
      const { file, text, section } = findBuilt(join(modules, "@keelson", name, "dist"), rest.join("/"));
      const parts = section.split(code);
      expect(parts, `${path} must hold \`${code}\` once. Plant this bug in its new code.`).toHaveLength(2);
      writeFileSync(file, text.split(section).join(parts.join(replacement)));
    },
  };
}

/** The bundler heads each part of a bundle with the path of its source file. */
function findBuilt(dist, source) {
  const unbundled = join(dist, source.replace(/^src\/(.*)\.ts$/, "$1.js"));
  if (existsSync(unbundled)) {
    const text = readFileSync(unbundled, "utf8");
    return { file: unbundled, text, section: text };
  }
  // A build that was restored from the cache leaves older chunks in place, so only those that are imported count.
  const files = new Set([join(dist, "index.js"), join(dist, "internal/index.js")].filter(existsSync));
  for (const file of files) {
    const text = readFileSync(file, "utf8");
    for (const [, chunk] of text.matchAll(/(?:from |import\()"(\.[^"]+)"/g))
      files.add(join(file, "..", chunk));
    // Its imports may come earlier, under the same heading.
    const section = text.split(/^(?=\/\/ src\/)/m).findLast((part) => part.startsWith(`// ${source}\n`));
    if (section) return { file, text, section };
  }
  return expect.unreachable(`No bundle in ${dist} holds ${source}.`);
}
