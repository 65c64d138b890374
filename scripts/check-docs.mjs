// Compiles every TypeScript example in the manual against the built packages, and checks the links between pages.
import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";

const out = ".turbo/examples";
const docs = readdirSync("docs", { recursive: true }).map((path) => join("docs", path));
const pages = ["README.md", ...docs.filter((path) => path.endsWith(".md"))];
const problems = [];
const origins = new Map();

rmSync(out, { recursive: true, force: true });
mkdirSync(out, { recursive: true });
function addExample(source, path, firstLine, name) {
  origins.set(name, path);
  // Blank lines keep the compiler's line numbers those of the page.
  writeFileSync(join(out, name), "\n".repeat(firstLine - 1) + source);
}

const prose = (path) => readFileSync(path, "utf8").replace(/^```[\s\S]*?^```/gm, "");
const anchorsOf = (path) =>
  [...prose(path).matchAll(/^#+ (.+)/gm)].map(([, title]) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );

for (const page of pages) {
  const text = readFileSync(page, "utf8");
  for (const { 1: language, 2: source, index } of text.matchAll(/^```(tsx?|typescript)\n([\s\S]*?)^```/gm)) {
    const name = `example${origins.size}.${language === "tsx" ? "tsx" : "ts"}`;
    addExample(source, page, text.slice(0, index).split("\n").length + 1, name);
  }
  for (const [, link] of prose(page).matchAll(/\]\((?!https?:)([^)\s]+)\)/g)) {
    const [file, anchor] = link.split("#");
    const target = file ? resolve(dirname(page), file) : page;
    if (!existsSync(target) || (anchor && !anchorsOf(target).includes(anchor)))
      problems.push(`${page}: ${link} leads nowhere`);
  }
}
// These keep their names, since one may import another.
for (const path of docs.filter((file) => /\.tsx?$/.test(file)))
  addExample(readFileSync(path, "utf8"), path, 1, basename(path));

const compilerOptions = {
  strict: true,
  noEmit: true,
  allowImportingTsExtensions: true,
  target: "es2023",
  jsx: "react-jsx",
  module: "nodenext",
  moduleDetection: "force",
  types: ["node"],
  skipLibCheck: true,
};
writeFileSync(join(out, "package.json"), JSON.stringify({ type: "module" }));
// An example that adds to a module's types would change them for all the others.
const apart = [...origins.keys()].filter((name) =>
  /^declare module/m.test(readFileSync(join(out, name), "utf8")),
);
for (const sources of [{ exclude: apart }, ...apart.map((name) => ({ files: [name] }))]) {
  writeFileSync(join(out, "tsconfig.json"), JSON.stringify({ compilerOptions, ...sources }));
  const tsc = spawnSync(`npx tsc -p ${out} --pretty false`, { shell: true, encoding: "utf8" });
  if (tsc.status !== 0)
    problems.push(
      (tsc.stdout + tsc.stderr).replace(
        /\S*?([\w-]+\.tsx?)(?=\()/g,
        (found, name) => origins.get(name) ?? found,
      ),
    );
}

console.log(
  problems.join("\n") || `${origins.size} examples compile, and the links of ${pages.length} pages hold.`,
);
process.exitCode = problems.length > 0 ? 1 : 0;
