// Installs Keelson into empty folders, from the last commit and from tarballs, and uses it there as a user would.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import {
  cpSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { OPTIONAL, ROOT, readManifest } from "./workspaces.mjs";

const work = mkdtempSync(join(tmpdir(), "keelson-install-"));
const bin = (name) => join(ROOT, "node_modules/.bin", name);
const root = readManifest(ROOT);

function attempt(cwd, command, ...args) {
  const { status, signal, stdout, stderr } = spawnSync(command, args, { cwd, encoding: "utf8" });
  return { status, signal, stdout, output: `${command} ${args.join(" ")}\n${stdout}${stderr}` };
}

function run(...call) {
  const { status, stdout, output } = attempt(...call);
  assert.equal(status, 0, output);
  return stdout.trim();
}

function project(name, ...packages) {
  const directory = join(work, name);
  mkdirSync(directory);
  writeFileSync(join(directory, "package.json"), JSON.stringify({ type: "module" }));
  run(directory, "npm", "install", ...packages);
  return directory;
}

const imports = (directory, specifier, name) =>
  assert.equal(
    run(directory, "node", "-p", `import("${specifier}").then((m) => console.log(typeof m.${name})), ""`),
    "function",
  );

function use(directory, scope, optionalPackages) {
  cpSync(join(import.meta.dirname, "consumer.ts"), join(directory, "main.ts"));
  run(
    directory,
    bin("tsc"),
    "main.ts",
    "--strict",
    "--module",
    "nodenext",
    "--target",
    "es2023",
    "--types",
    "node",
  );
  const keelson = join(directory, "node_modules/.bin/keelson");
  for (const [store, flag] of [
    ["store.db", "store.db"],
    ["store", "jsonl:store"],
  ]) {
    assert.equal(attempt(directory, "node", "main.js", store).signal, "SIGKILL");
    assert.match(run(directory, keelson, "ls", "--store", flag), /^letters .* unfinished$/m);
    assert.equal(run(directory, "node", "main.js", store), "resumable completed");
    assert.equal(readFileSync(join(directory, `${store}.sent`), "utf8"), "SALES\n");
  }
  assert.equal(run(directory, keelson, "--version"), root.version);
  imports(directory, "keelson/core", "nextResumeIdentityRequirement");
  imports(directory, `${scope}/session/conformance`, "conformance");

  for (const heavy of ["pg", "pg-boss", "hono", "@modelcontextprotocol/client", "ai", "react"]) {
    assert.ok(!existsSync(join(directory, "node_modules", heavy)), `${heavy} was installed unasked`);
  }
  assert.match(attempt(directory, keelson, "serve", "--store", "store.db").output, /npm install \S/);
  run(directory, "npm", "install", ...optionalPackages);
  const names = {
    server: "serve",
    mcp: "connectMcp",
    "ai-sdk": "aiSdkModels",
    cluster: "createCluster",
    "storage-postgres": "postgresRepo",
  };
  for (const folder of OPTIONAL) imports(directory, `${scope}/${folder}`, names[folder]);
  imports(directory, `${scope}/server/chat`, "KeelsonChatTransport");
  run(directory, "npm", "install", "@ai-sdk/react@4", "ai@7", "react");
  imports(directory, `${scope}/server/react`, "useKeelsonChat");
}

try {
  const tarballs = run(ROOT, "node", "scripts/release/pack.mjs", join(work, "tarballs")).split("\n");
  const whole = join(
    work,
    run(ROOT, "npm", "pack", "--silent", "--ignore-scripts", "--pack-destination", work).split("\n").at(-1),
  );
  for (const tarball of [whole, ...tarballs]) {
    run(ROOT, bin("publint"), "run", tarball, "--strict");
    // The command has no exports to check.
    if (!tarball.includes("keelson-cli-")) run(ROOT, bin("attw"), tarball, "--profile", "esm-only");
  }
  console.log(`publint and attw pass on ${tarballs.length + 1} tarballs.`);

  const alone = project("classifier", ...tarballs.filter((path) => /keelson-(?:core|session)-/.test(path)));
  imports(alone, "@keelson/core", "nextResumeIdentityRequirement");
  assert.deepEqual(
    readdirSync(join(alone, "node_modules")).filter((name) => name[0] !== "."),
    ["@keelson", "nanoid"],
  );
  console.log("The classifier installs alone.");

  const isOptional = (path) => path.includes("/optional/");
  const types = `@types/node@${root.devDependencies["@types/node"]}`;
  use(
    project("from-tarballs", types, ...tarballs.filter((path) => !isOptional(path))),
    "@keelson",
    tarballs.filter(isOptional),
  );
  console.log("From tarballs: types, the command, the optional packages and a kill-and-resume work.");

  // The root takes any `ai`, or it could not be installed beside an earlier one that an application uses for its chat.
  const { peerDependencies: ai } = readManifest(join(ROOT, "packages/ai-sdk"));
  const peers = Object.entries({ ...root.peerDependencies, ...ai }).map((peer) => peer.join("@"));
  use(project("from-git", types, `git+${pathToFileURL(ROOT)}`), "keelson", peers);
  console.log("From git: types, the command, the optional packages and a kill-and-resume work.");
} finally {
  rmSync(work, { recursive: true, force: true });
}
