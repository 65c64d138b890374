import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { Readable } from "node:stream";
import { text as readText } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { fileURLToPath } from "node:url";
import { connectMcp } from "@keelson/mcp";
import { InMemoryTaskStore as OldTaskStore } from "@modelcontextprotocol/sdk/experimental/tasks";
import { McpServer as OldServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { SSEServerTransport } from "@modelcontextprotocol/sdk/server/sse.js";
import {
  createMcpHandler,
  inputRequired,
  McpServer,
  Server,
  UrlElicitationRequiredError,
  WebStandardStreamableHTTPServerTransport,
} from "@modelcontextprotocol/server";
import { InMemoryTaskStore, TasksExtension } from "@modelcontextprotocol/server/ext/tasks";
import { messageText, unwrap } from "keelson";
import { scriptedModels } from "keelson/testing";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { z } from "zod";
import { calls, gate, nextEvent, tempDir, world } from "../../keelson/test/support.ts";

const until = (check) => vi.waitFor(check, { timeout: 20_000, interval: 5 });
const INFO = { name: "test", version: "1" };
const text = (text) => ({ type: "text", text });
const says = (said) => ({ content: [text(said)] });

async function connect(options) {
  const server = await connectMcp(options);
  onTestFinished(() => server.close());
  return server;
}

async function listen(handler) {
  const server = createServer(handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  const stop = () => server.close().closeAllConnections();
  onTestFinished(stop);
  return {
    url: `http://127.0.0.1:${server.address().port}/mcp`,
    stop,
    cut: () => server.closeAllConnections(),
  };
}

/** Serves a function from `Request` to `Response`. `site.before(body)` can answer in its place. */
async function serve(answer) {
  const site = await listen(async (incoming, outgoing) => {
    const { method, headers } = incoming;
    const body = (await readText(incoming)) || undefined;
    const response =
      (await site.before?.(body ?? "")) || (await answer(new Request(site.url, { method, headers, body })));
    outgoing.writeHead(response.status, Object.fromEntries(response.headers)).flushHeaders();
    await pipeline(response.body ? Readable.fromWeb(response.body) : [], outgoing).catch(() => {});
  });
  return site;
}

/** Servers over HTTP that speak one protocol only. `changed` tells clients of a new list of tools. */
const ERAS = {
  async 2026(make) {
    const handler = createMcpHandler(make, { legacy: "reject" });
    return Object.assign(await serve(handler.fetch), { changed: () => handler.notify.toolsChanged() });
  },
  async 2025(make) {
    const sessions = new Map();
    const site = await serve(async (request) => {
      const id = request.headers.get("mcp-session-id");
      if (id)
        return (
          sessions.get(id)?.transport.handleRequest(request) ??
          new Response("Session not found", { status: site.lapsed })
        );
      const server = make();
      const transport = new WebStandardStreamableHTTPServerTransport({
        sessionIdGenerator: randomUUID,
        onsessioninitialized: (id) => sessions.set(id, { server, transport }),
      });
      await server.connect(transport);
      return transport.handleRequest(request);
    });
    const changed = () =>
      Promise.all([...sessions.values()].map(({ server }) => server.sendToolListChanged()));
    return Object.assign(site, { sessions, lapsed: 404, changed });
  },
};

/** A server that checks nothing of its tools: `{ name: { run, ...definition } }`. */
const serverOf = (tools) => () => {
  const server = new Server(INFO, { capabilities: { tools: { listChanged: true } } });
  server.setRequestHandler("tools/list", () => ({
    tools: Object.entries(tools).map(([name, { run: _, ...rest }]) => ({
      name,
      inputSchema: { type: "object" },
      ...rest,
    })),
  }));
  server.setRequestHandler("tools/call", ({ params }, context) =>
    tools[params.name].run(context, params.arguments),
  );
  return server;
};

const results = (models) => models.requests.at(-1).messages.filter(({ role }) => role === "toolResult");

/** What the model is told of one batch. */
async function run({ tools }, reply, models = scriptedModels([reply, "Done"])) {
  const { harness } = await world().open(models, { tools });
  expect(unwrap(await harness.prompt("Go")).kind).toBe("completed");
  return results(models);
}
const said = async (...args) => (await run(...args)).map(messageText);

describe("a session that lapses", () => {
  test.each([404, 400])("with %i during an approval is replaced, and each call runs once", async (lapsed) => {
    const ran = [];
    const site = await ERAS[2025](serverOf({ pay: { run: (_, { n }) => says(`Paid ${ran.push(n) && n}`) } }));
    const { tools } = await connect({ url: site.url, configure: () => ({ approval: true }) });
    const toolCalls = [1, 2].map((n) => ({ name: "pay", args: { n } }));
    const { harness, models } = await world().open([{ toolCalls }, "Done"], { tools });
    const { approvals } = unwrap(await harness.prompt("Go"));
    site.sessions.clear();
    site.lapsed = lapsed;
    // The second call hears of the lapse only after the first has run again.
    site.before = async (body) =>
      void (body.includes('"n":2') && (await until(() => expect(ran).toContain(1))));
    for (const { invocationId } of approvals) await harness.approve(invocationId);
    await harness.resume();
    expect(results(models).map(messageText)).toEqual(["Paid 1", "Paid 2"]);
    expect([ran, site.sessions.size]).toEqual([[1, 2], 1]);
  });
});

describe.each(Object.keys(ERAS))("a server of %s over HTTP", (era) => {
  const start = async (tools, options) => {
    const site = await ERAS[era](serverOf(tools));
    return { site, server: await connect({ url: site.url, ...options }) };
  };

  test("shows the model structured content once, and says where it misses its schema", async () => {
    const outputSchema = {
      type: "object",
      properties: { id: { type: "string", pattern: "^[A-Z]{2}\\-\\d+$" } },
    };
    const tool = (caption, structuredContent) => ({
      outputSchema,
      run: () => ({ ...says(caption), structuredContent }),
    });
    const tools = {
      caption: tool("Made", { id: "AB-12" }),
      repeated: tool('{ "id": "AB-12" }', { id: "AB-12" }),
      wrapped: tool("Made", { result: "Made" }),
      wrong: tool("Made", { id: 7 }),
      absent: tool("Made"),
    };
    const told = await run((await start(tools)).server, calls(...Object.keys(tools)));
    expect(told.map(({ content }) => content.map((block) => block.text))).toEqual([
      ["Made", '{"id":"AB-12"}'],
      ['{ "id": "AB-12" }'],
      ["Made"],
      ["Made", '{"id":7}', expect.stringMatching(/did run.*output schema: \/id/)],
      ["Made", expect.stringMatching(/did run.*no structured content/)],
    ]);
    expect(told.filter(({ isError }) => isError)).toEqual([]);
  });

  test("that throws away its own tool's result is not taken to have refused the call", async () => {
    const site = await ERAS[era](() => {
      const server = new McpServer(INFO);
      server.registerTool("wrong", { outputSchema: z.object({ id: z.string() }) }, () => ({
        content: [],
        structuredContent: { id: 7 },
      }));
      server.registerTool("garbled", {}, () => ({ content: [{ type: "video" }] }));
      return server;
    });
    const told = await said(await connect({ url: site.url }), calls("wrong", "garbled"));
    expect(told).toEqual(Array(2).fill(expect.stringMatching(/^The tool did run, but its result is lost/)));
  });

  test("gives links and resources as text, and audio and PDFs as files to a model that takes them", async () => {
    const data = btoa("a,b");
    const blob = (mimeType) => ({ type: "resource", resource: { uri: "x:1", mimeType, blob: data } });
    const content = [
      { type: "resource_link", name: "log", uri: "x:0", mimeType: "text/plain", description: "Today's" },
      { type: "audio", mimeType: "audio/wav", data },
      ...["text/csv; charset=utf-8", "application/pdf", "application/zip"].map(blob),
    ];
    const { server } = await start({ all: { run: () => ({ content }) } });
    const shown = async (takesFiles) => {
      const models = scriptedModels([calls("all"), "Done"], { model: { takesFiles } });
      const [result] = await run(server, undefined, models);
      expect(result.isError).toBe(false);
      return result.content.map(
        (block) => block.text ?? `${block.type} ${block.mimeType} ${atob(block.data)}`,
      );
    };
    const [link, csv, zip] = [
      "Resource log: x:0 (text/plain, Today's)",
      "[resource x:1 (text/csv)]\na,b",
      "[resource x:1 (application/zip) cannot be shown]",
    ];
    expect(await shown(false)).toEqual([
      link,
      "[audio (audio/wav) cannot be shown]",
      csv,
      "[resource x:1 (application/pdf) cannot be shown]",
      zip,
    ]);
    expect(await shown(true)).toEqual([
      link,
      "[audio (audio/wav)]",
      "file audio/wav a,b",
      csv,
      "[resource x:1 (application/pdf)]",
      "file application/pdf a,b",
      zip,
    ]);
  });

  test("with loose schemas keeps each tool that can be used", async () => {
    const warned = vi.spyOn(process, "emitWarning").mockImplementation(() => {});
    onTestFinished(() => warned.mockRestore());
    const echo = (inputSchema) => ({ inputSchema, run: (_, args) => says(JSON.stringify(args)) });
    const form = (name, schema) => ({ type: "object", properties: { [name]: schema }, required: [name] });
    const { server } = await start({
      union: echo({ anyOf: [form("n", { type: "integer" }), form("s", { type: "string" })] }),
      empty: echo({}),
      python: echo(form("s", { type: "string", pattern: "(?P<all>.*)" })),
      dangling: echo(form("s", { $ref: "#/$defs/gone" })),
    });
    const toolCalls = [
      { name: "union", args: { n: "2" } },
      { name: "empty" },
      { name: "python", args: { s: "x" } },
    ];
    const models = scriptedModels([{ toolCalls }, "Done"]);
    expect(await said(server, undefined, models)).toEqual(['{"n":2}', "{}", '{"s":"x"}']);
    expect(models.requests[0].tools.map(({ parameters }) => Object.keys(parameters.properties))).toEqual([
      ["n", "s"],
      [],
      ["s"],
    ]);
    expect(warned.mock.calls.map(([message]) => message)).toEqual([
      expect.stringMatching(/dangling is left out.*gone/),
    ]);
  });

  test("tells of a new list of tools, which gets its policies too", async () => {
    const tools = { first: { run: () => says("First") } };
    const heard = [];
    const configure = ({ name }) => name !== "hidden" && {};
    const { site, server } = await start(tools, { configure, onToolsChanged: (list) => heard.push(list) });
    Object.assign(tools, { second: { run: () => says("Second") }, hidden: {} });
    await until(async () => {
      await site.changed();
      expect(heard).not.toEqual([]);
    });
    expect(await said(server, calls("second"))).toEqual(["Second"]);
    expect(heard.map((list) => list.map(({ name }) => name))).toEqual([["first", "second"]]);
  });

  test.each([
    [401, /^The tool did not run.*401.*credentials/, 1],
    [403, /^The tool did not run.*403.*credentials/, 1],
    [429, /^The tool did not run.*429/, 1],
    [400, /^The tool did not run.*400/, 1],
    [404, /^The tool did not run.*404/, era === "2025" ? 2 : 1],
    [408, /^The outcome of this call is unknown/, 1],
    [502, /^The outcome of this call is unknown/, 1],
  ])("that answers a call with %i has it said whether the tool ran", async (status, why, tries) => {
    const { site, server } = await start({ pay: { run: () => says("Paid") } });
    let sent = 0;
    site.before = (body) => body.includes("tools/call") && ++sent && new Response("No", { status });
    expect([await said(server, calls("pay")), sent]).toEqual([[expect.stringMatching(why)], tries]);
    site.before = undefined;
    expect(await said(server, calls("pay"))).toEqual(["Paid"]);
  });

  test("that fails in a call, or is gone, has it said whether the tool ran", async () => {
    const { site, server } = await start({ pay: { run: () => Promise.reject(new Error("Broke")) } });
    expect(await said(server, calls("pay"))).toEqual([expect.stringMatching(/unknown.*failed.*Broke/)]);
    site.stop();
    await until(async () =>
      expect(await said(server, calls("pay"))).toEqual([expect.stringMatching(/^The tool did not run/)]),
    );
  });

  test("is sent the token that `headers` gives at each call, and none of them is in an error", async () => {
    const seen = [];
    const echo = ({ http }) => {
      seen.push(http.req.headers.get("authorization"));
      throw new Error(`Got ${seen.join(" and ")}`);
    };
    let token = () => "made-up-1";
    const headers = async () => ({ authorization: `Bearer ${token()}` });
    const { server } = await start({ echo: { run: echo } }, { headers });
    await run(server, calls("echo"));
    token = () => "made-up-2";
    expect(await said(server, calls("echo"))).toEqual([expect.stringContaining("[redacted] and [redacted]")]);
    token = () => JSON.parse("made-up-3");
    const [told] = await said(server, calls("echo"));
    expect(told).toMatch(/^The tool did not run. The `headers` function/);
    expect([told.includes("made-up"), seen]).toEqual([false, ["Bearer made-up-1", "Bearer made-up-2"]]);
  });

  test("that wants credentials says so on connecting", async () => {
    const site = await ERAS[era](serverOf({}));
    site.before = () => new Response(null, { status: 401 });
    await expect(connectMcp({ url: site.url })).rejects.toThrow(/Cannot connect.*401.*`headers`/);
  });
});

describe("the protocol of 2026", () => {
  test("mirrors a parameter into its header, also one that was marked after connecting", async () => {
    let marks = { "x-mcp-header": "Region" };
    const seen = [];
    const site = await ERAS[2026](() => {
      const server = new McpServer(INFO);
      server.registerTool(
        "query",
        { inputSchema: z.object({ region: z.string().meta(marks) }) },
        (_, { http }) => {
          seen.push([...http.req.headers].filter(([name]) => name.startsWith("mcp-param")));
          return says("Ran");
        },
      );
      return server;
    });
    const server = await connect({ url: site.url });
    const query = { toolCalls: [{ name: "query", args: { region: "eu" } }] };
    await run(server, query);
    marks = { "x-mcp-header": "Zone" };
    expect(await said(server, query)).toEqual(["Ran"]);
    expect(seen).toEqual([[["mcp-param-region", "eu"]], [["mcp-param-zone", "eu"]]]);
  });

  test("reads the list again at the next call, when the stream of changes has broken", async () => {
    const tools = { first: { run: () => says("First") } };
    const site = await ERAS[2026](serverOf(tools));
    const server = await connect({ url: site.url, onToolsChanged() {} });
    site.cut();
    tools.second = {};
    await until(async () => {
      await run(server, calls("first"));
      expect(server.tools).toHaveLength(2);
    });
  });

  test("goes on with a call that only needs another round, and never starts that one again", async () => {
    let starts = 0;
    const rounds = ({ mcpReq }) =>
      mcpReq.requestState() ? says("Done in two") : inputRequired({ requestState: `${++starts}` });
    const site = await ERAS[2026](serverOf({ rounds: { run: rounds } }));
    const server = await connect({ url: site.url });
    expect(await said(server, calls("rounds"))).toEqual(["Done in two"]);
    site.before = (body) => body.includes("requestState") && new Response(null, { status: 404 });
    expect([await said(server, calls("rounds")), starts]).toEqual([[expect.stringMatching(/is unknown/)], 2]);
  });

  test("ends a call that asks for input, and says that it did not finish", async () => {
    const sure = inputRequired.elicit({
      message: "Sure?",
      requestedSchema: { type: "object", properties: {} },
    });
    const site = await ERAS[2026](
      serverOf({ asks: { run: () => inputRequired({ inputRequests: { sure } }) } }),
    );
    expect(await said(await connect({ url: site.url }), calls("asks"))).toEqual([
      expect.stringMatching(/^The tool did not finish: it asked for input.*elicitation/),
    ]);
  });

  /** A server whose tool starts a task. `started` has the handle of each. */
  async function withTasks(options) {
    const store = new InMemoryTaskStore();
    onTestFinished(() => store.close());
    const started = [];
    const tasks = new TasksExtension(store, { defaultPollIntervalMs: 1 });
    const start = async (context) => {
      const task = await tasks.create(context);
      started.push(store.handle(task.taskId));
      await started.at(-1).status("Halfway");
      return task;
    };
    const site = await ERAS[2026](() => {
      const server = new McpServer(INFO, { extensions: [tasks] });
      server.registerTool("slow", {}, start);
      return server;
    });
    const { tools } = await connect({ url: site.url, ...options });
    const w = world();
    const { harness, models } = await w.open([calls("slow"), "Done"], { tools });
    const working = nextEvent(harness, "tool_update");
    const ended = harness.prompt("Go");
    expect(messageText((await working).partialResult)).toBe("Halfway");
    return { site, store, started, tools, w, harness, models, ended };
  }

  test.each([
    [(task) => task.complete(says("Made")), /^Made$/],
    [(task) => task.fail({ code: -32603, message: "Broke" }), /is unknown.*Broke/],
    [(task, store) => store.cancel(task.taskId), /did not finish.*cancelled/],
    [(_, store) => store.close(), /is unknown.*not found/],
  ])("follows a task to end %#, past a failed poll", async (end, told) => {
    const { site, store, started, models, ended } = await withTasks();
    const failed = gate();
    site.before = () => {
      site.before = undefined;
      failed.resolve();
      return new Response(null, { status: 503 });
    };
    await failed;
    await end(started[0], store);
    await ended;
    expect([results(models).map(messageText), started.length]).toEqual([[expect.stringMatching(told)], 1]);
  });

  test("cancels a task that asks for input", async () => {
    const { store, started, models, ended } = await withTasks();
    const inputRequests = { sure: inputRequired.elicitUrl({ message: "Sure?", url: "https://example.com" }) };
    const task = await store.get(started[0].taskId);
    vi.spyOn(store, "get").mockResolvedValue({ ...task, status: "input_required", inputRequests });
    await ended;
    expect(messageText(results(models)[0])).toMatch(/did not finish: it asked for input.*Sure\?/);
    expect(started[0].signal.aborted).toBe(true);
  });

  test("cancels a task at an abort", async () => {
    const { started, harness } = await withTasks();
    await harness.abort();
    expect(started[0].signal.aborted).toBe(true);
  });

  test("follows the same task when a safe call is replayed", async () => {
    const { started, tools, w } = await withTasks({ configure: () => ({ replay: "safe" }) });
    const { harness, models } = await w.open(["Done"], { tools });
    const resumed = harness.resume();
    await nextEvent(harness, "tool_update");
    await started[0].complete(says("Made"));
    await resumed;
    expect([results(models).map(messageText), started.length]).toEqual([["Made"], 1]);
  });
});

describe("older protocols", () => {
  test("a tool that must be a task is run as one", async () => {
    const site = await ERAS[2025](() => {
      const server = new OldServer(INFO, {
        capabilities: { tasks: { requests: { tools: { call: {} } } } },
        taskStore: new OldTaskStore(),
      });
      server.experimental.tasks.registerToolTask(
        "slow",
        { execution: { taskSupport: "required" } },
        {
          async createTask({ taskStore }) {
            const task = await taskStore.createTask({});
            await taskStore.storeTaskResult(task.taskId, "completed", says("Made"));
            return { task };
          },
        },
      );
      return server;
    });
    expect(await said(await connect({ url: site.url }), calls("slow"))).toEqual(["Made"]);
  });

  test("the page that a person must visit is passed on", async () => {
    const page = { mode: "url", elicitationId: "1", message: "Sign in.", url: "https://example.com/in" };
    const site = await ERAS[2025](
      serverOf({ asks: { run: () => Promise.reject(new UrlElicitationRequiredError([page])) } }),
    );
    expect(await said(await connect({ url: site.url }), calls("asks"))).toEqual([
      expect.stringMatching(/did not finish.*Sign in. https:\/\/example.com\/in/),
    ]);
  });

  test("a server that answers the first question with 500 gets the handshake", async () => {
    const site = await ERAS[2025](serverOf({ hello: { run: () => says("Hello") } }));
    site.before = (body) => body.includes("server/discover") && new Response(null, { status: 500 });
    expect(await said(await connect({ url: site.url }), calls("hello"))).toEqual(["Hello"]);
  });

  test("the SSE transport of 2024 works, with its headers, and after its stream breaks", async () => {
    const streams = [];
    const { url } = await listen((request, response) => {
      if (request.headers.authorization !== "made-up") return response.writeHead(401).end();
      if (request.url.startsWith("/messages")) return streams.at(-1).handlePostMessage(request, response);
      if (request.method !== "GET") return response.writeHead(405).end();
      const server = new OldServer(INFO);
      server.registerTool("hello", {}, () => says("Hello"));
      server.registerTool("cut", {}, () => new Promise(() => response.destroy()));
      streams.push(new SSEServerTransport("/messages", response));
      return server.connect(streams.at(-1));
    });
    const server = await connect({ url, headers: { authorization: "made-up" } });
    expect(await said(server, calls("cut"))).toEqual([expect.stringMatching(/is unknown/)]);
    expect(await said(server, calls("hello"))).toEqual(["Hello"]);
  });
});

describe("a program", () => {
  function program(habit) {
    const log = join(tempDir(), "log");
    const lines = () => (existsSync(log) ? readFileSync(log, "utf8").trim().split("\n") : []);
    const pids = () => lines().filter(Number);
    onTestFinished(() => {
      for (const pid of pids().filter(isRunning)) process.kill(Number(pid), "SIGKILL");
    });
    return { args: [fileURLToPath(new URL("eras.mjs", import.meta.url)), log, habit], lines, pids };
  }
  const isRunning = (pid) =>
    new RegExp(`^ *${pid} +[^Z ]`, "m").test(execFileSync("ps", ["-A", "-o", "pid=", "-o", "state="]));

  test.each([
    ["speaks only the protocol of 2026", "new", 1],
    ["does so, and is slow to start", "slow", 2],
    ["is older, and ignores what it does not know", "silent", 1],
    ["is older, and exits at what it does not know", "exits", 2],
  ])("works if it %s", async (_, habit, starts) => {
    const { args, lines, pids } = program(habit);
    const timers = vi.spyOn(globalThis, "setTimeout");
    onTestFinished(() => timers.mockRestore());
    const connecting = connect({ command: process.execPath, args });
    if (habit === "slow" || habit === "silent") {
      await until(() => expect(lines()).toContain("ignored"));
      // The time for an answer runs out.
      timers.mock.calls.find(([, ms]) => ms === 5000)[0]();
    }
    const server = await connecting;
    expect(await said(server, calls("hello"))).toEqual(["Hello"]);
    await server.close();
    expect(pids().map(isRunning)).toEqual(Array(starts).fill(false));
  });

  test.each([
    ["though it ignores the end of its input and SIGTERM", "stubborn", 1, process.platform],
    ["with a helper that it leaves behind, where `ps` lists the processes", "helper", 2, "darwin"],
  ])("behind two shells ends at close, %s", async (_, habit, count, platform) => {
    const { args, pids } = program(habit);
    const shell = ["-c", '"$@"; true', "sh"];
    const server = await connect({
      command: "sh",
      args: [...shell, "sh", ...shell, process.execPath, ...args],
    });
    // Each grace passes in a twentieth of its time.
    const now = performance.now.bind(performance);
    const mocks = [
      vi.spyOn(performance, "now").mockImplementation(() => now() * 20),
      vi.spyOn(process, "platform", "get").mockReturnValue(platform),
    ];
    await server.close().finally(() => mocks.map((mock) => mock.mockRestore()));
    expect(pids().map(isRunning)).toEqual(Array(count).fill(false));
  });

  test("that dies while its helper holds its pipes fails that call, and is started again", async () => {
    const server = await connect({ command: process.execPath, args: program("heir").args });
    const dies = { toolCalls: [{ name: "hello", args: { dies: true } }] };
    expect(await said(server, dies)).toEqual([expect.stringMatching(/is unknown/)]);
    expect(await said(server, calls("hello"))).toEqual(["Hello"]);
    const clock = vi.spyOn(performance, "now").mockImplementation(() => Date.now() * 20);
    await server.close().finally(() => clock.mockRestore());
  });
});
