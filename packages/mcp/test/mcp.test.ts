import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { inspect } from "node:util";
import { connectMcp } from "@keelson/mcp";
import { unwrap } from "keelson";
import { expect, onTestFinished, test, vi } from "vitest";
import { calls, history, nextEvent, tempDir, world } from "../../keelson/test/support.ts";

const everything = createRequire(import.meta.url).resolve(
  "@modelcontextprotocol/server-everything/dist/index.js",
);

async function connect(options) {
  const server = await connectMcp(options);
  onTestFinished(() => server.close());
  return server;
}

async function ownServer(options = {}, ...more) {
  const log = join(tempDir(), "log");
  const args = [fileURLToPath(new URL("server.mjs", import.meta.url)), log, ...more];
  return {
    ...(await connect({ command: process.execPath, args, ...options })),
    log: () => readFileSync(log, "utf8"),
  };
}

async function listen(handler) {
  const server = createServer(handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  onTestFinished(() => void server.close());
  return server;
}

async function startOverHttp(port) {
  const env = { PORT: String(port) };
  const child = spawn(process.execPath, [everything, "streamableHttp"], {
    env,
    stdio: ["ignore", "ignore", "pipe"],
  });
  onTestFinished(() => void child.kill("SIGKILL"));
  for await (const chunk of child.stderr.iterator({ destroyOnReturn: false }))
    if (/listening/.test(chunk)) break;
  return child;
}

async function freePort() {
  const probe = await listen();
  const { port } = probe.address();
  await new Promise((resolve) => probe.close(resolve));
  return port;
}

const transports = {
  stdio: async () => ({ command: process.execPath, args: [everything, "stdio"] }),
  http: async () => {
    const port = await freePort();
    await startOverHttp(port);
    return { url: `http://127.0.0.1:${port}/mcp` };
  },
};

test.each(["stdio", "http"])("a run uses the reference server's tools over %s", async (kind) => {
  const { tools } = await connect(await transports[kind]());
  const toolCalls = [
    { name: "get-sum", args: { a: 2, b: 3 } },
    { name: "get-sum", args: { a: null, b: 3 } },
    { name: "get-tiny-image" },
    { name: "get-structured-content", args: { location: "Chicago" } },
    { name: "trigger-long-running-operation", args: { duration: 0.2, steps: 2 } },
  ];
  const { harness, models } = await world().open([{ toolCalls }, "Done"], { tools });
  const progress = nextEvent(harness, "tool_update");

  expect(unwrap(await harness.prompt("Go")).kind).toBe("completed");
  const [sum, invalid, image, structured, long] = models.requests[1].messages.slice(2);
  expect(sum).toMatchObject({ isError: false, content: [{ text: "The sum of 2 and 3 is 5." }] });
  expect(invalid).toMatchObject({ isError: true, content: [{ text: expect.stringContaining("not valid") }] });
  expect(image.content).toContainEqual(expect.objectContaining({ type: "image", mimeType: "image/png" }));
  expect(structured.details).toHaveProperty("temperature");
  expect(long.isError).toBe(false);
  expect((await progress).partialResult.details).toEqual({ progress: 1, total: 2 });
});

test("lists every page, under names that providers take", async () => {
  const { tools } = await ownServer({ prefix: "x_" });
  const names = tools.map(({ name }) => name);
  expect(new Set(names).size).toBe(5);
  const { harness } = await world().open([calls(names[0], names[1]), "Done"], { tools });
  await harness.prompt("Go");
  expect((await history(harness)).slice(2, 4)).toEqual(["toolResult: files.read", "toolResult: files/read"]);
});

test("an abort cancels the call at the server", async () => {
  const { tools, log } = await ownServer();
  const { harness } = await world().open([calls("wait")], { tools });
  const waiting = nextEvent(harness, "tool_update");
  void harness.prompt("Go");
  await waiting;
  expect(unwrap(await harness.abort()).kind).toBe("aborted");
  await vi.waitFor(() => expect(log()).toBe("started\ncancelled\n"), 20_000);
});

test.each([
  { configure: undefined, starts: 1 },
  { configure: () => ({ replay: "safe" }), starts: 2 },
])(
  "a call that a crash cut short starts $starts time(s), whatever the server hints",
  async ({ configure, starts }) => {
    const { tools, log } = await ownServer({ configure });
    const w = world("sqlite");
    const first = await w.open([calls("wait")], { tools });
    void first.harness.prompt("Go");
    await nextEvent(first.harness, "tool_update");

    const { harness } = await w.open(["Done"], { tools });
    await Promise.race([nextEvent(harness, "tool_update"), harness.resume()]);
    expect(log().match(/started/g)).toHaveLength(starts);
  },
);

test("`configure` can leave tools out", async () => {
  const { tools } = await ownServer({ configure: ({ name }) => name === "env" && {} });
  expect(tools.map(({ name }) => name)).toEqual(["env"]);
});

test("a server that dies leaves that outcome unknown, and the next call starts it again", async () => {
  vi.stubEnv("NOT_GIVEN", "secret");
  onTestFinished(() => void vi.unstubAllEnvs());
  const { tools } = await ownServer({ env: { GIVEN: "yes" } });
  const { harness } = await world().open([calls("die"), calls("env"), "Done"], { tools });
  await harness.prompt("Go");
  const seen = await history(harness);
  expect(seen[2]).toContain("outcome of this call is unknown");
  expect(seen[4]).toBe("toolResult: yes undefined");
});

test("after an HTTP server restarts, a later call gets a new session", async () => {
  const port = await freePort();
  const child = await startOverHttp(port);
  const { tools } = await connect({ url: `http://127.0.0.1:${port}/mcp` });
  child.kill("SIGKILL");
  await once(child, "exit");
  await startOverHttp(port);
  const echo = { toolCalls: [{ name: "echo", args: { message: "hi" } }] };
  const { harness } = await world().open([echo, echo, "Done"], { tools });
  await harness.prompt("Go");
  expect((await history(harness))[4]).toBe("toolResult: Echo: hi");
});

test("a program that fails to start is reported with what it printed", async () => {
  const args = ["-e", "console.error('Set API_KEY first'); process.exit(1)"];
  await expect(connectMcp({ command: process.execPath, args })).rejects.toMatchObject({
    name: "McpUnavailable",
    message: expect.stringContaining("Set API_KEY first"),
  });
  await expect(connectMcp({ url: "nonsense" })).rejects.toMatchObject({ name: "InvalidInput" });
});

test("credentials that a server echoes stay out of errors", async () => {
  const server = await listen((request, response) => {
    response.writeHead(500).end(`Refused ${request.url} with ${request.headers.authorization.slice(7)}`);
  });
  const url = `http://127.0.0.1:${server.address().port}/path-secret/mcp?key=query%2Bsecret`;
  const error = await connectMcp({ url, headers: { authorization: "Bearer header-secret" } }).catch(
    (thrown) => thrown,
  );
  expect(error.message).toContain("Refused");
  expect(error.message).not.toContain("secret");
});

test("an HTTP server that dies in mid-call leaves that outcome unknown", async () => {
  const port = await freePort();
  const child = await startOverHttp(port);
  const { tools } = await connect({ url: `http://127.0.0.1:${port}/mcp` });
  const long = { name: "trigger-long-running-operation", args: { duration: 600, steps: 6000 } };
  const { harness } = await world().open([{ toolCalls: [long] }, "Done"], { tools });
  void nextEvent(harness, "tool_update").then(() => child.kill("SIGKILL"));
  await harness.prompt("Go");
  expect((await history(harness))[2]).toContain("outcome of this call is unknown");
});

test("a key stays out of a tool's error, and out of a program's output wherever that is cut", async () => {
  const env = { GIVEN: "key-0123456789" };
  const { tools } = await ownServer({ env });
  const { harness } = await world().open([{ toolCalls: [{ name: "env", args: { fail: true } }] }, "Done"], {
    tools,
  });
  await harness.prompt("Go");
  expect((await history(harness))[2]).toContain("[redacted] undefined");

  const args = ["-e", "console.error(process.env.GIVEN + '.'.repeat(492))"];
  const error = await connectMcp({ command: process.execPath, args, env }).catch((thrown) => thrown);
  expect(error.message).toMatch(/acted]\.{492}/);
});

test("a key among a program's arguments is redacted from its errors, and a path is not", async () => {
  const given = [
    "--api-key",
    "first-secret",
    "--token=second-secret",
    "postgres://me:third-secret@db/x",
    "/some/folder",
  ];
  const args = ["-e", "console.error(process.argv.slice(1).join(' '))", "--", ...given];
  const error = await connectMcp({ command: process.execPath, args }).catch((thrown) => thrown);
  expect(error.message).toContain("--api-key [redacted] --token=[redacted] [redacted] /some/folder");
});

/** The error of a program that prints `printed` and fails. */
function failureOf(printed, args, env) {
  const script = join(tempDir(), "fail.mjs");
  writeFileSync(script, `console.error("Bad key:", ${printed}); process.exit(1);`);
  return connectMcp({ command: process.execPath, args: [script, ...args], env }).catch((thrown) => thrown);
}

test("a key as a bare argument of a program that fails is not in the error", async () => {
  const error = await failureOf("process.argv.slice(2).join(' ')", [
    "sk-live-4f9a8b7c",
    "--verbose",
    "./notes",
  ]);
  expect(error.message).toContain("Bad key: [redacted] --verbose ./notes");
  expect(inspect(error)).not.toContain("4f9a8b7c");
});

test.each([
  ["hunter", ["hunter"]],
  ["x7", ["--token", "x7"]],
  ["x7", [], { API_KEY: "x7" }],
  ["opensesame", ["ACCOUNT=opensesame"]],
  ["opensesame", ["-popensesame"]],
  ["-Zk3_aQ9", ["-Zk3_aQ9"]],
  ["/Zk3+aQ9/x1", ["/Zk3+aQ9/x1"]],
  ["Zk3aQ9x1", ["Zk3aQ9x1=="]],
  ["opensesame", ['{"apiKey":"opensesame"}']],
  ["opensesame", ["--header", "Authorization: Bearer opensesame"]],
  ["sk-4f9a8b7c", ["exec server sk-4f9a8b7c"]],
  ["p@ss", ["postgres://me:p%40ss@db/x"]],
  ["a%2Bb%2Fc", ["a+b/c"]],
])("%s is not in the error of a program that got it in %j", async (key, args, env) => {
  const error = await failureOf(JSON.stringify(key), args, env);
  expect(error.message).toContain("Bad key: [redacted])");
});

test("an error keeps a missing file, a package and the words that a short value is a part of", async () => {
  const printed = "sever.js @acme/server-files exit 1 information";
  const error = await failureOf(JSON.stringify(printed), ["sever.js", "@acme/server-files", "info"], {
    DEBUG: "1",
  });
  expect(error.message).toContain(printed);
});

test("a bare key stays out of the result of a call that the server rejects", async () => {
  const { tools } = await ownServer({}, "sk-live-4f9a8b7c");
  const script = [{ toolCalls: [{ name: "env", args: { reject: true } }] }, "Done"];
  const { harness } = await world().open(script, { tools });
  await harness.prompt("Go");
  expect((await history(harness))[2]).toContain("Refused [redacted]");
});

test.each([
  [{ headers: { authorization: "made-up" } }, /"headers" is not an option/],
  [{ url: "no-scheme" }, /"command" is not an option/],
  [{ command: "server made-up" }, /program alone/],
  [{ command: "KEY=made-up" }, /program alone/],
  [{ args: "made-up" }, /array of strings/],
  [{ env: { API_KEY: undefined } }, /API_KEY .* is not text/],
  [{ env: new Map([["API_KEY", "made-up"]]) }, /plain object/],
  [{ configure: async () => ({ approval: true }) }, /promise/],
  [{ configure: () => ({ name: "other" }) }, /"name" is not an option/],
])("%o is refused, without its value", async (options, why) => {
  const error = await ownServer(options).catch((thrown) => thrown);
  expect(error).toMatchObject({ name: "InvalidInput", message: expect.stringMatching(why) });
  expect(error.message).not.toContain("made-up");
});
