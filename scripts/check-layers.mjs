// Fails if a package imports or depends on one that is not below it, or if the pure core reaches outside.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

const BELOW_FACADE = ["host", "pi-ai", "runtime", "core", "storage-jsonl", "storage-sqlite", "session"];
const ADD_ONS = ["server", "cluster", "mcp", "storage-postgres"];
const MAY_IMPORT = {
  cli: [...ADD_ONS, "keelson", ...BELOW_FACADE],
  server: ["keelson"],
  mcp: ["keelson"],
  cluster: ["keelson", "storage-postgres"],
  keelson: BELOW_FACADE,
  host: ["runtime", "core", "session"],
  "pi-ai": ["core", "session"],
  runtime: ["core", "session"],
  core: ["session"],
  "storage-jsonl": ["session"],
  "storage-sqlite": ["session"],
  "storage-postgres": ["session"],
  session: [],
};
const IMPORT = /^(?:import|export|\})[^"\n]*?\bfrom "([^"]+)"|^import "([^"]+)"|\bimport\("([^"]+)"\)/gm;
const IMPURE = /\b(?:Date\.now|new Date|Math\.random|setTimeout|setInterval|fetch|newId|newEntryId)\(/;

const root = process.argv[2] ?? "packages";
const problems = [];
const workspaceOf = (specifier) =>
  /^(?:@keelson\/([^/]+)|(keelson)(?:\/|$))/.exec(specifier)?.slice(1).find(Boolean);

for (const name of readdirSync(root)) {
  const allowed = MAY_IMPORT[name];
  if (!allowed) {
    problems.push(`${join(root, name)}: add this package to the table in scripts/check-layers.mjs`);
    continue;
  }
  const check = (file, specifier) => {
    const target = workspaceOf(specifier);
    const outside = name === "core" && !target && !specifier.startsWith(".");
    if (outside || (target && !allowed.includes(target))) problems.push(`${file}: may not use ${specifier}`);
  };
  const manifest = join(root, name, "package.json");
  for (const dependency in JSON.parse(readFileSync(manifest, "utf8")).dependencies)
    check(manifest, dependency);

  for (const path of readdirSync(join(root, name, "src"), { recursive: true })) {
    if (!/\.tsx?$/.test(path)) continue;
    const file = join(root, name, "src", path);
    const source = readFileSync(file, "utf8");
    for (const match of source.matchAll(IMPORT)) {
      const specifier = match.slice(1).find(Boolean);
      if (specifier.startsWith(".") && !join(file, "..", specifier).startsWith(join(root, name, "/"))) {
        problems.push(`${file}: ${specifier} leaves the package`);
      }
      if (name === "session" && specifier.startsWith("node:") && !path.startsWith("conformance")) {
        problems.push(`${file}: ${specifier} would keep core out of browsers`);
      }
      check(file, specifier);
    }
    if (name === "core" && IMPURE.test(source))
      problems.push(`${file}: core takes time and ids as arguments`);
  }
}

for (const problem of problems) console.error(problem);
process.exitCode = problems.length > 0 ? 1 : 0;
