import { execFileSync, spawnSync } from "node:child_process";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { tempDir } from "./support.ts";

const ROOT = join(import.meta.dirname, "../../..");

function checkLayers(name, source, dependencies = {}, folder = "src") {
  const root = tempDir();
  mkdirSync(join(root, name, folder), { recursive: true });
  writeFileSync(join(root, name, "package.json"), JSON.stringify({ dependencies }));
  writeFileSync(join(root, name, folder, "index.ts"), source);
  return spawnSync(process.execPath, [join(ROOT, "scripts/check-layers.mjs"), root], { encoding: "utf8" });
}

test("the layer check passes an import that points down", () => {
  expect(checkLayers("core", 'import { ok } from "@keelson/session";')).toMatchObject({
    status: 0,
    stderr: "",
  });
});

test.each([
  [
    "an import that points up",
    "core",
    'import {\n  a,\n} from "@keelson/runtime";',
    /may not use @keelson\/runtime/,
  ],
  ["a dependency that points up", "runtime", "", /package\.json: may not use keelson/, { keelson: "*" }],
  [
    "a lazy import that points sideways",
    "runtime",
    'await import("@keelson/storage-sqlite");',
    /may not use/,
  ],
  ["an add-on that goes round the facade", "server", 'export * from "@keelson/runtime";', /may not use/],
  ["a path out of the package", "core", 'import "../../runtime/src/hub.ts";', /leaves the package/],
  ["Node in core", "core", 'import { join } from "node:path";', /may not use node:path/],
  ["Node in session", "session", 'import "node:fs";', /out of browsers/],
  ["a clock in core", "core", "export const now = Date.now();", /time and ids/],
  ["a source of ids in core", "core", 'import {\n  newEntryId,\n} from "@keelson/session";', /time and ids/],
  ["a type query", "host", 'type A = import("./a.ts").A;', /use `import type`/],
  ["a query of a module's type", "host", 'type A = typeof import("../a.ts");', /use `import type`/],
  ["a package that it does not know", "extra", "", /add this package/],
])("the layer check fails on %s", (_, name, source, message, dependencies) => {
  expect(checkLayers(name, source, dependencies)).toMatchObject({
    status: 1,
    stderr: expect.stringMatching(message),
  });
});

test.each([
  ["core", "@keelson/core/internal", 0],
  ["core", "@keelson/runtime/testing", 1],
  ["runtime", "keelson", 1],
  ["runtime", "../../keelson/test/support.ts", 1],
  ["runtime", "../../../scripts/model-server.mjs", 1],
  ["host", "../../runtime/test/support.ts", 0],
  ["host", "@keelson/storage-sqlite", 1],
])("the layer check of a test in %s that imports %s ends with %i", (name, specifier, status) => {
  expect(checkLayers(name, `import "${specifier}";`, {}, "test")).toMatchObject({
    status,
    stderr: status === 0 ? "" : expect.stringMatching(/crosses layers/),
  });
});

test.each([
  ["nothing", "export type C = 1;", 0],
  ["a value", 'import { a } from "./a.ts";\nexport type C = typeof a;', 1],
  ["a type", 'import type { A } from "./a.ts";\nexport type C = A[];', 1],
  ["an inline type", 'import { type A } from "./a.ts";\nexport type C = A[];', 1],
  ["an export of a type", 'export type { A as C } from "./a.ts";', 1],
  ["an export of everything", 'export * from "./a.ts";\nexport type C = 1;', 1],
])("lint of a chain of type imports that is led back to its start by %s", (_, last, status) => {
  const cwd = tempDir();
  const { linter } = JSON.parse(readFileSync(join(ROOT, "biome.json"), "utf8"));
  const files = {
    "biome.json": JSON.stringify({ linter }),
    "a.ts": 'import type { B } from "./b.ts";\nexport type A = B[];\nexport const a = 1;',
    "b.ts": 'import type { C } from "./c.ts";\nexport type B = C[];',
    "c.ts": last,
  };
  for (const [name, text] of Object.entries(files)) writeFileSync(join(cwd, name), text);
  const lint = spawnSync(join(ROOT, "node_modules/.bin/biome"), ["lint"], { cwd, encoding: "utf8" });
  expect([lint.status, lint.stderr.includes("noImportCycles")]).toEqual([status, status === 1]);
});

test("keelson loads no SDK, addon or YAML parser until one is used", () => {
  const directory = tempDir();
  const log = join(directory, "loaded");
  const hooks = `import { appendFileSync } from "node:fs";
    export function load(url, context, next) {
      appendFileSync(${JSON.stringify(log)}, url + "\\n");
      return next(url, context);
    }`;
  writeFileSync(join(directory, "hooks.mjs"), hooks);
  writeFileSync(join(directory, "SKILL.md"), "---\ndescription: A skill\n---\n");
  const program = `import { appendFileSync } from "node:fs";
    import { createRequire, register } from "node:module";
    const [directory, log] = process.argv.slice(1);
    const required = () => Object.keys(createRequire(log).cache).join("\\n");
    register("file://" + directory + "/hooks.mjs");
    const keelson = await import("keelson");
    const { scriptedModels } = await import("keelson/testing");
    const session = await keelson.memoryRepo().create();
    const { harness } = await keelson.AgentHarness.create({ session, models: scriptedModels(["Done"]) });
    keelson.unwrap(await harness.prompt("Go"));
    appendFileSync(log, required() + "USED");
    await keelson.loadSkills(directory);
    await (await keelson.sqliteRepo(directory + "/store.db")).close();
    appendFileSync(log, required());`;
  execFileSync(process.execPath, ["--input-type=module", "--eval", program, directory, log], {
    cwd: import.meta.dirname,
  });
  const [before, after] = readFileSync(log, "utf8").split("USED");
  const heavy =
    /\.node$|node_modules\/(?:@mariozechner|@anthropic-ai|@google|@aws-sdk|@modelcontextprotocol|openai|better-sqlite3|fs-native-extensions|pg|yaml)\//;
  expect(before).toContain("runtime/dist/index.js");
  expect(before.split("\n").filter((path) => heavy.test(path))).toEqual([]);
  expect(after).toMatch(/node_modules\/yaml\//);
  expect(after).toMatch(/better_sqlite3\.node/);
});
