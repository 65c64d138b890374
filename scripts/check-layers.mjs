// Fails if a package imports or depends on one that is not below it, if the pure core reaches outside, or
// if a layer that is tested alone uses one above it in a test.
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join, relative, sep } from "node:path";

const BELOW_FACADE = [
  "host",
  "pi-ai",
  "providers",
  "runtime",
  "core",
  "storage-jsonl",
  "storage-sqlite",
  "session",
];
const ADD_ONS = ["server", "cluster", "mcp", "storage-postgres"];
const MAY_IMPORT = {
  cli: [...ADD_ONS, "keelson", ...BELOW_FACADE],
  server: ["keelson"],
  mcp: ["keelson"],
  "ai-sdk": ["keelson", "providers", "core", "session"],
  "provider-suite": [],
  cluster: ["keelson", "storage-postgres"],
  keelson: BELOW_FACADE,
  simulator: ["cluster", "storage-postgres", "storage-jsonl", "host", "runtime", "core", "session"],
  host: ["runtime", "core", "session"],
  "pi-ai": ["providers", "core", "session"],
  providers: ["core", "session"],
  runtime: ["core", "session"],
  core: ["session"],
  "storage-jsonl": ["session"],
  "storage-sqlite": ["session"],
  "storage-postgres": ["session"],
  session: [],
};
const TESTED_ALONE = ["core", "runtime", "host"];
const IMPORT = /^(?:import|export|\})[^"\n]*?\bfrom "([^"]+)"|^import "([^"]+)"|\bimport\("([^"]+)"\)/gm;
// Biome refuses import cycles, but does not follow these.
const TYPE_QUERY = /\btypeof import\("\.|\bimport\("\.[^"]+"\)\.[A-Z]/;
// The server must run, and its types must check, where a page's libraries are not installed.
const FOR_PAGES = /^(?:ai|react|@ai-sdk\/react)$|\/chat-client\//;
const IMPURE =
  /\b(?:Date\.now|new Date|Math\.random|setTimeout|setInterval|fetch)\(|^import \{[^}]*\bnew(?:Entry)?Id\b/m;

// The simulator runs a node in a time and on a database of its own.
const REAL_WORLD =
  /\b(?:Date\.now|performance\.now|setTimeout|setInterval|setImmediate)\(|\.database\b|"pg-boss"/;
const MAY_BE_REAL = /^(?:postgres\b|offer\.ts)/;

const root = process.argv[2] ?? "packages";
const problems = [];
const workspaceOf = (specifier) =>
  /^(?:@keelson\/([^/]+)|(keelson)(?:\/|$))/.exec(specifier)?.slice(1).find(Boolean);

/** Each source file in a directory, with its text and what it imports. */
function* sourcesIn(directory) {
  for (const path of existsSync(directory) ? readdirSync(directory, { recursive: true }) : []) {
    if (!/\.(?:tsx?|mjs)$/.test(path)) continue;
    const file = join(directory, path);
    const source = readFileSync(file, "utf8");
    const specifiers = [...source.matchAll(IMPORT)].map((match) => match.slice(1).find(Boolean));
    yield { path, file, source, specifiers };
  }
}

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

  for (const { path, file, source, specifiers } of sourcesIn(join(root, name, "src"))) {
    for (const specifier of specifiers) {
      if (specifier.startsWith(".") && !join(file, "..", specifier).startsWith(join(root, name, "/"))) {
        problems.push(`${file}: ${specifier} leaves the package`);
      }
      if (name === "session" && specifier.startsWith("node:") && !path.startsWith("conformance")) {
        problems.push(`${file}: ${specifier} would keep core out of browsers`);
      }
      if (name === "server" && FOR_PAGES.test(specifier) && !path.startsWith("chat-client")) {
        problems.push(`${file}: ${specifier} is for pages, so use it only in chat-client`);
      }
      check(file, specifier);
    }
    if (TYPE_QUERY.test(source))
      problems.push(`${file}: a type query can hide a cycle, so use \`import type\``);
    if (name === "core" && IMPURE.test(source))
      problems.push(`${file}: core takes time and ids as arguments`);
    if (name === "cluster" && !MAY_BE_REAL.test(path) && REAL_WORLD.test(source))
      problems.push(`${file}: a node takes time from its clock, and the database from its backend`);
  }

  if (!TESTED_ALONE.includes(name)) continue;
  for (const { file, specifiers } of sourcesIn(join(root, name, "test"))) {
    for (const specifier of specifiers) {
      const target = specifier.startsWith(".")
        ? relative(root, join(file, "..", specifier)).split(sep)[0]
        : workspaceOf(specifier);
      if (target && target !== name && !allowed.includes(target))
        problems.push(
          `${file}: a test that uses ${specifier} crosses layers, so move it to packages/keelson/test`,
        );
    }
  }
}

for (const problem of problems) console.error(problem);
process.exitCode = problems.length > 0 ? 1 : 0;
