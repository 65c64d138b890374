import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { LLMock } from "@copilotkit/aimock";
import { join } from "shlex";
import { expect, onTestFinished, test } from "vitest";
import { AGENT, calls, expectRefusal, inTurn, workspace } from "./support.ts";

test.each([
  ["local/test", "/v1", "/v1/chat/completions"],
  ["anthropic/claude-sonnet-4-6", "", "/v1/messages"],
])("%s completes a run with tools against aimock", async (model, base, endpoint) => {
  const mock = new LLMock({ port: 0, host: "127.0.0.1" });
  mock.on({ hasToolResult: true }, { content: "It is noted." });
  mock.onMessage("milk", { toolCalls: [{ name: "note", arguments: '{"text":"milk"}' }] });
  await mock.start();
  onTestFinished(() => mock.stop());
  const { keelson, effects } = await workspace();

  const run = await keelson([
    "run",
    "Note",
    "milk",
    "--agent",
    AGENT,
    "--model",
    model,
    "--base-url",
    mock.url + base,
  ]);
  expect(run).toMatchObject({ code: 0, stdout: "It is noted.\n" });
  expect(run.stderr).toContain(`→ note {"text":"milk"}\na tool's own log\n✓ note: noted milk\n`);
  expect(effects()).toEqual(["milk"]);
  expect(mock.getRequests().map(({ path }) => path.split("?")[0])).toEqual([endpoint, endpoint]);
});

test.runIf(process.platform === "linux")(
  "at a terminal, text and a tool's progress are shown while they are under way",
  async () => {
    let release = () => {};
    const held = new Promise((resolve) => {
      release = resolve;
    });
    const { atTerminal, agent, write } = await workspace(
      inTurn({ text: ["One ", held, "two."], ...calls("slow") }, "End."),
    );
    const run = atTerminal(["run", "go", ...agent]);
    await run.sees("One ");
    release();
    await run.sees("slow: half way");
    write("release", "");
    expect(await run.done).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(/One two\.\r\n.*\nEnd\.\r\n/s),
    });
  },
);

test.each(["sessions.db", "jsonl:sessions"])(
  "a second run in %s has the history, and the last model",
  async (store) => {
    const { keelson, model, server } = await workspace(inTurn("First.", "Second."));
    await keelson(["run", "--session", "s", "--store", store, ...model], {
      input: "\ufeffone\r\nmore\rline\r\n",
    });
    await keelson(["run", "two", "--session", "s", ...model.slice(2)], { env: { KEELSON_STORE: store } });
    expect(server.requests[1].messages.map(({ text }) => text)).toEqual(["one\nmore\nline", "First.", "two"]);
  },
);

test("--json prints only JSON: the session, the events, then the outcome", async () => {
  const { keelson, agent } = await workspace(inTurn(calls("note", { text: "a" }), "Done \u009b."));
  const { stdout, stderr } = await keelson(["run", "go", "--json", ...agent]);
  const lines = stdout
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));
  expect(lines[0]).toEqual({ type: "session", sessionId: "s" });
  expect(lines.map(({ type }) => type)).toEqual(expect.arrayContaining(["run_start", "tool_end", "run_end"]));
  expect(lines.at(-1).outcome).toMatchObject({
    kind: "completed",
    finalMessage: { content: [{ text: "Done \u009b." }] },
  });
  expect(stdout).not.toContain("\u009b");
  expect(stderr).toBe("a tool's own log\n");
});

test("no text of a model or tool reaches the terminal as an escape, wherever it is cut", async () => {
  const hostile = "a\u001b]0;title\u0007b\u001b[2Jc\u009b31md\re\u202ef";
  const { keelson, agent } = await workspace(
    inTurn(
      { text: [...hostile, "\ud83d", "\ude00"], ...calls(hostile, { text: hostile }) },
      { status: 400, body: { error: { message: hostile } } },
    ),
  );
  const run = await keelson(["run", hostile, ...agent]);
  expect(run.stdout).toBe("a\\u001b]0;title\\u0007b\\u001b[2Jc\\u009b31mde\\u202ef😀\n");
  for (const { stdout, stderr } of [
    run,
    await keelson(["show", "--all"]),
    await keelson(["show", "--tree"]),
  ]) {
    expect(stdout + stderr).toContain("\\u001b]0;title");
    expect(stdout + stderr).not.toMatch(/(?!\n)[\p{Cc}\u202e]/u);
  }
});

test("a retry is announced, and a failed run exits with 1 and its cause", async () => {
  const refusal = { status: 401, body: { error: { message: "Wrong key" } } };
  const { keelson, agent } = await workspace(inTurn({ status: 503 }, refusal));
  const { code, stderr } = await keelson(["run", "go", ...agent]);
  expect(code).toBe(1);
  expect(stderr).toMatch(
    /Attempt 2 of 5 .*503.*\nkeelson: The run failed \(provider_error\): .*Wrong key.*\n$/,
  );
});

test("a closed pipe is quiet, and the run finishes", async () => {
  const { start, agent, json } = await workspace(() => ({ text: "line\n".repeat(50), chunkChars: 5 }));
  for (const args of [["run", "go", "--json", ...agent], ["show"], ["ls"]]) {
    const { child, done } = start(args);
    child.stdout.destroy();
    expect(await done).toMatchObject({ code: 0, stderr: "" });
  }
  expect((await json(["show"])).lastResult.kind).toBe("completed");
});

test("a provider's key never goes to --base-url, KEELSON_API_KEY does, and neither it nor the URL is stored", async () => {
  const { keelson, server, path } = await workspace();
  const args = ["run", "go", "--model", "openai/gpt-4o", "--base-url", `${server.url}/v1`];
  await keelson(args, { env: { OPENAI_API_KEY: "made-up-provider-key" } });
  await keelson(args, { env: { KEELSON_API_KEY: "made-up-gateway-key" } });
  expect(server.requests.map(({ headers }) => headers.authorization)).toEqual([
    undefined,
    "Bearer made-up-gateway-key",
  ]);
  const stored = readFileSync(path(".keelson/sessions.db"), "latin1");
  expect(stored).toContain("gpt-4o");
  expect(stored).not.toMatch(/made-up|127\.0\.0\.1/);
});

test("each --mcp adds its server's tools to the agent's, over stdio with no shell and over HTTP", async () => {
  const both = { toolCalls: [{ name: "first" }, { name: "second" }] };
  const { keelson, agent, server } = await workspace(inTurn(both, "Done."));
  const script = fileURLToPath(new URL("fixtures/mcp-server.mjs", import.meta.url));
  const remote = spawn(process.execPath, [script, "second", "from afar", "http"]);
  onTestFinished(() => remote.kill());
  const url = String((await once(remote.stdout, "data"))[0]).trim();
  const local = `${join([process.execPath, script])} first "$HOME; *"`;

  expect((await keelson(["run", "go", ...agent, "--mcp", local, "--mcp", url])).code).toBe(0);
  expect(server.requests[0].tools).toEqual(expect.arrayContaining(["note", "first", "second"]));
  expect(server.requests[1].messages.slice(-2).map(({ text }) => text)).toEqual(["$HOME; *", "from afar"]);
});

test("--step takes one step a line, and leaves the run resumable when its input ends", async () => {
  const { keelson, agent, server, effects } = await workspace(inTurn(calls("note", { text: "a" }), "Done."));
  const first = await keelson(["run", "go", "--step", ...agent], { input: "s\n\n" });
  expect(first.code).toBe(3);
  expect(first.stderr).toMatch(/step 1: commit .*\nuser\n {2}go\nstep 1: .*\nstep 2: .*\nThe run is saved/);
  expect(server.requests).toEqual([]);

  const second = await keelson(["resume", "--step", ...agent], { input: "\n".repeat(40) });
  expect(second.code).toBe(0);
  expect(second.stderr).toMatch(/: ask local\/test for a turn\n.*: run note \{"text":"a"\}\n/s);
  expect(effects()).toEqual(["a"]);
});

test.each([
  ["c", 0, "completed"],
  ["a", 1, "aborted"],
])("%s ends a stepped run", async (key, code, kind) => {
  const { keelson, agent, json } = await workspace();
  expect((await keelson(["run", "go", "--step", ...agent], { input: `${key}\n` })).code).toBe(code);
  expect((await json(["show"])).lastResult.kind).toBe(kind);
});

test("a pipe gets neither a response that broke off nor what a tool logs", async () => {
  const { keelson, agent } = await workspace(
    inTurn(calls("note", { text: "a" }), { text: "Pay 1", cut: "reset" }, "Pay 100."),
  );
  expect(await keelson(["run", "go", ...agent])).toMatchObject({ code: 0, stdout: "Pay 100.\n" });
});

test.each([
  [["run", "go"], ""],
  [["run", "go", "--json"], ""],
  [["chat"], "go\n"],
])("%j exits with 1 if the output limit cut the answer", async (args, input) => {
  const { keelson, agent } = await workspace(() => ({ text: "The first of", finish: "length" }));
  expect(await keelson([...args, ...agent], { input })).toMatchObject({
    code: 1,
    stdout: expect.stringContaining("The first of"),
    stderr: expect.stringContaining("output limit"),
  });
});

test("standard input is added for a dash, and is never left out or misread", async () => {
  const { inShell, model, server, write } = await workspace();
  write("notes", "Buy milk\n");
  write("latin", Buffer.from("café", "latin1"));
  for (const line of ["cat notes | keelson", "keelson < notes"])
    expectRefusal(await inShell(line, ["run", "Summarise", ...model]), /would leave out/);
  expectRefusal(await inShell("keelson < latin", ["run", ...model]), /not UTF-8/);
  await inShell("cat notes | keelson", ["run", "Summarise", "-", ...model]);
  await inShell("true | keelson", ["run", "Hello", ...model]);
  expect(server.requests.map(({ messages }) => messages[0].text)).toEqual(["Summarise\n\nBuy milk", "Hello"]);
});

test("git does not see the default store", async () => {
  const { keelson, model, directory } = await workspace();
  const git = (...args) =>
    execFileSync("git", args, { cwd: directory, encoding: "utf8", env: { PATH: process.env.PATH } });
  git("init", "--quiet", "--initial-branch=main");
  expect((await keelson(["run", "go", ...model])).code).toBe(0);
  expect(git("status", "--porcelain")).toBe("");
});
