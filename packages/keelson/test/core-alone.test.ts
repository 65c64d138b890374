import { execFileSync } from "node:child_process";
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
import { createContext, runInContext } from "node:vm";
import { build } from "esbuild";
import { AgentHarness, defineTool, memoryRepo } from "keelson";
import { scriptedModels } from "keelson/testing";
import { afterAll, beforeAll, expect, test } from "vitest";

const ROOT = join(import.meta.dirname, "../../..");
const project = mkdtempSync(join(tmpdir(), "keelson-alone-"));
afterAll(() => rmSync(project, { recursive: true, force: true }));

/** Puts a package and what it depends on into the project: workspaces as they are packed, others as installed. */
function install(name) {
  const target = join(project, "node_modules", name);
  mkdirSync(target, { recursive: true });
  if (name.startsWith("@keelson/")) {
    const pack = ["pack", "--offline", "--json", "--workspace", name, "--pack-destination", project];
    const [{ filename }] = Object.values(
      JSON.parse(execFileSync("npm", pack, { cwd: ROOT, encoding: "utf8" })),
    );
    execFileSync("tar", ["-xzf", join(project, filename), "--strip-components=1", "-C", target]);
  } else {
    const nested = ["packages/session", "."].map((owner) => join(ROOT, owner, "node_modules", name));
    cpSync(nested.find(existsSync), target, { recursive: true });
  }
  for (const dependency in JSON.parse(readFileSync(join(target, "package.json"), "utf8")).dependencies)
    install(dependency);
}

/** The records of a session whose approved call to `refund` has yet to run. */
async function exportedSession() {
  const repo = memoryRepo();
  const refund = defineTool({
    name: "refund",
    description: "",
    parameters: {},
    approval: true,
    execute: () => "",
  });
  const models = scriptedModels([{ toolCalls: [{ name: "refund" }] }]);
  const { harness } = await AgentHarness.create({
    session: await repo.create({ id: "s" }),
    models,
    tools: [refund],
  });
  await harness.approve((await harness.prompt("Go")).value.approvals[0].invocationId);
  await harness.close();
  const records = [];
  for await (const record of repo.export("s")) records.push(record);
  return records;
}

const PROGRAM = (records) => `
import { nextResumeIdentityRequirement, operationStatus, readOperation } from "@keelson/core";
import { memoryRepo } from "@keelson/session";

async function classify() {
  const repo = memoryRepo();
  await repo.import("s", ${JSON.stringify(records)});
  const operation = await readOperation(await repo.open("s", { readOnly: true }), "main");
  const registry = { hasModel: () => true, hasTool: () => false };
  return [nextResumeIdentityRequirement(operation, 0), operationStatus(operation, registry, 0)];
}
classify().then((answer) => console.log(JSON.stringify(answer)), console.log);
`;
const ANSWER = [
  { kind: "tools", names: ["refund"] },
  { status: "blocked", missing: { tools: ["refund"] } },
];

beforeAll(async () => {
  install("@keelson/core");
  writeFileSync(join(project, "classify.mjs"), PROGRAM(await exportedSession()));
}, 180_000);

test("a program that has only core and session classifies a stored operation", () => {
  expect(readdirSync(join(project, "node_modules/@keelson"))).toEqual(["core", "session"]);
  const output = execFileSync(process.execPath, ["classify.mjs"], {
    cwd: project,
    encoding: "utf8",
    env: {},
  });
  expect(JSON.parse(output)).toEqual(ANSWER);
});

test("all of core bundles for a browser, and the program runs with none of Node's globals", async () => {
  const { outputFiles } = await build({
    stdin: { contents: 'import "./classify.mjs"; export * from "@keelson/core";', resolveDir: project },
    // Each import that a browser cannot resolve, `node:` ones among them, fails the build.
    platform: "browser",
    globalName: "core",
    bundle: true,
    write: false,
  });
  expect(outputFiles[0].text).not.toMatch(/["']node:/);
  const output = await new Promise((log) => {
    runInContext(
      outputFiles[0].text,
      createContext({ console: { log }, crypto, TextEncoder, AbortController, AbortSignal }),
    );
  });
  expect(output).toBe(JSON.stringify(ANSWER));
});
