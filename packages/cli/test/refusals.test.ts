import { spawnSync } from "node:child_process";
import { cpSync, existsSync, mkdirSync, readdirSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { BIN, expectRefusal, NEVER, workspace } from "./support.ts";

test.each([
  [["run", "go"], /No model is set/],
  [
    ["run", "go", "--model", "anthropic/claude-sonnet-4-6"],
    /No API key for anthropic\. Set ANTHROPIC_API_KEY\.\n/,
  ],
  [
    ["run", "go", "--model", "anthropic/claude-nine"],
    /anthropic\/claude-nine is unknown.*@earendil-works\/pi-ai.*AI SDK/,
  ],
  [["run", "go", "--model", "gpt-4o"], /takes provider\/id/],
  [["run", "go", "--model", "local/a", "--base-url", "localhost:1"], /not an HTTP URL/],
  [["run", " ", "--model", "local/a"], /prompt is empty/],
  [["run", "go", "--session", ""], /It is empty/],
  [["run", "go", "--agent", "missing.mjs"], /no agent file at .*missing\.mjs/],
  [["run", "go", "--store", "mysql://localhost/db"], /takes no mysql:\/\/ URL/],
  [["run", "go", "--agent", "a.mjs", "--agent", "b.mjs"], /given twice/],
  [["rm", "--session", "a", "--session", "b"], /given twice/],
  [["show", "--tree", "--lane", "side"], /cannot be used with/],
  [["run", "go", "--mcp", "server", "--api-key=made-up"], /unknown option '--api-key=…'\n/],
  [["resume"], /no Keelson store/],
  [["show", "s"], /no Keelson store/],
  [["abort", "s"], /no Keelson store/],
  [["approve", "id"], /no Keelson store/],
  [["ls", "--store", "jsonl:typo"], /no Keelson store/],
])("%j is refused in one line, and nothing is made", async (args, pattern) => {
  const { keelson, directory } = await workspace();
  expectRefusal(await keelson(args), pattern);
  expect(readdirSync(directory)).toEqual([]);
});

test.each([
  ["export default {", /failed to load: .*node agent\.mjs/],
  ["throw new Error('no\\ndatabase')", /failed to load: no database/],
  ["export const tools = []", /exports no options/],
  ["export default { systemprompt: 'Hi' }", /"systemprompt" is not an option/],
  ["export default { model: undefined }", /model of agent\.mjs is not a model/],
  ["export default { model: 'openai/gpt-4o' }", /model of agent\.mjs is not a model/],
  ["export default { drive: 'manual' }", /sets `drive` itself/],
  ["export default { tools: {} }", /not an array/],
  ["export default { tools: [{ name: 'a' }] }", /Tool a needs an execute function/],
])("the agent file `%s` is refused before a store is made", async (source, pattern) => {
  const { keelson, directory, write, model } = await workspace();
  write("agent.mjs", source);
  expectRefusal(
    await keelson(["run", "go", "--agent", "agent.mjs", ...(/model/.test(source) ? [] : model)]),
    pattern,
  );
  expect(readdirSync(directory)).toEqual(["agent.mjs"]);
});

test.each([
  ["./no-such-server", /Cannot connect to the MCP server \.\/no-such-server/],
  ["API_KEY=made-up ./server", /^(?!.*made-up).*`args` and `env`/],
  ["sh -c 'echo $0 >&2' made-up", /^(?!.*made-up).*\[redacted]/],
  ["node 'server", /ends inside a quote/],
])("--mcp %s is refused before a store is made", async (server, pattern) => {
  const { keelson, directory, model } = await workspace();
  expectRefusal(await keelson(["run", "go", "--mcp", server, ...model]), pattern);
  expect(readdirSync(directory)).toEqual([]);
});

test("installed without its optional packages, it runs, and says which one a flag needs", async () => {
  const { path, directory, model } = await workspace();
  const source = join(dirname(BIN), "..");
  for (const name of ["bin", "dist", "package.json"])
    cpSync(join(source, name), path(name), { recursive: true });
  const { dependencies } = await import("../package.json");
  for (const name of Object.keys(dependencies)) {
    const installed = [source, join(source, "../..")]
      .map((root) => join(root, "node_modules", name))
      .find(existsSync);
    mkdirSync(dirname(path(`node_modules/${name}`)), { recursive: true });
    symlinkSync(installed, path(`node_modules/${name}`));
  }
  const args = ["bin/keelson.js", "run", "go", "--mcp", "server", ...model];
  const { status, ...output } = spawnSync(process.execPath, args, {
    cwd: directory,
    encoding: "utf8",
    env: {},
  });
  expectRefusal(
    { ...output, code: status },
    /--mcp needs more than is installed\. Run: npm install @keelson\/mcp/,
  );
});

test.each(["sessions.db", "jsonl:sessions"])(
  "a live session in %s can be read, and not written",
  async (store) => {
    const { start, keelson, agent, server } = await workspace(() => ({ text: ["Half an answer", NEVER] }));
    const env = { KEELSON_STORE: store };
    start(["run", "go", ...agent], { env });
    await expect
      .poll(async () => (await keelson(["show"], { env })).stdout, { timeout: 40_000 })
      .toContain("Half an answer");

    for (const args of [
      ["run", "again", ...agent],
      ["resume", ...agent],
      ["abort", "s"],
    ]) {
      expectRefusal(await keelson(args, { env }), /"s" is in use by another writer\. Wait for that process/);
    }
    expect((await keelson(["ls"], { env })).stdout).toMatch(/^s .* unfinished$/m);
    expect((await keelson(["show", "s"], { env })).stdout).toContain(
      "assistant (so far)\n  Half an answer\n",
    );
    expect(server.requests).toHaveLength(1);
  },
);
