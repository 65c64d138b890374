import { join } from "node:path";
import { serve } from "@keelson/server";
import { createClient } from "@keelson/server/client";
import { ROOT_CONTEXT, trace } from "@opentelemetry/api";
import {
  AgentHarness,
  jsonlRepo,
  messageText,
  sqliteRepo,
  withAbortSignal,
  withTelemetryContext,
} from "keelson";
import { scriptedModels } from "keelson/testing";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { calls, gate, idle, lines, paced, served, tempDir, tool, until, withMethods } from "./support.ts";

const transcript = (snapshot) => lines(snapshot.transcript.map(({ message }) => message));
const streamed = ({ operation }) =>
  operation?.streamingMessage ? messageText(operation.streamingMessage) : "";
const refund = tool("refund", () => "refunded", { approval: true });

describe("commands", () => {
  test("a message sent twice under one id is answered once", async () => {
    const { client } = await served(["Hello"]);
    const first = await client.send("s", "Hi", { id: "m" });
    expect(await client.send("s", "Hi", { id: "m" })).toEqual({ ...first, duplicate: true });
    await expect(client.send("s", "Bye", { id: "m" })).rejects.toMatchObject({
      status: 409,
      name: "SendConflict",
    });
    expect(transcript(await until(client, "s", idle))).toEqual(["user: Hi", "assistant: Hello"]);
  });

  test("approve and deny decide one call each, and the first decision stands", async () => {
    const { client } = await served([calls("refund", "refund"), "Done"], { agent: { tools: [refund] } });
    await client.send("s", "Go");
    const { operation } = await until(client, "s", (snapshot) => snapshot.operation?.status === "waiting");
    expect((await client.sessions()).sessions).toMatchObject([{ id: "s", pending: true, status: "waiting" }]);
    const [first, second] = operation.approvals.map(({ invocationId }) => invocationId);
    expect(await client.approve("s", first, { by: "ops" })).toMatchObject({
      decision: "approved",
      by: "ops",
    });
    await expect(client.deny("s", first)).rejects.toMatchObject({ status: 409, name: "ApprovalConflict" });
    await client.deny("s", second, { reason: "twice" });
    expect(transcript(await until(client, "s", idle)).slice(2)).toEqual([
      "toolResult: refunded",
      expect.stringContaining("denied: twice"),
      "assistant: Done",
    ]);
  });

  test("abort stops only the operation that it names", async () => {
    const { client } = await served([{ text: "one", hang: true }]);
    await client.send("s", "Go");
    const { operation } = await until(client, "s", streamed);
    expect((await client.sessions()).sessions[0].status).toBe("running");
    await expect(client.abort("s", { operationId: "old" })).rejects.toMatchObject({
      name: "OperationMismatch",
    });
    await client.abort("s", { operationId: operation.id });
    expect((await until(client, "s", idle)).lastResult.kind).toBe("aborted");
  });

  test.each(["a/b", "..", ".", "~..", "100%", "%2F", "a b?c#d", "é\n😀"])(
    "session id %j is its own",
    async (id) => {
      const { client } = await served(["Hello"]);
      await client.send(id, "Hi");
      await until(client, id, idle);
      expect((await client.sessions()).sessions.map((session) => session.id)).toEqual([id]);
    },
  );

  test.each([
    ["{", /not JSON/],
    ["[]", /expected object/],
    [Buffer.from('{"message":"\xe9"}', "latin1"), /UTF-8/],
    ['{"message":" "}', /empty/],
    ['{"message":"Hi","whenbusy":"steer"}', /whenbusy/],
    ['{"message":{"role":"assistant","content":[]}}', /expected text/],
  ])("the body %s is refused and stores nothing", async (body, why) => {
    const { request, repo } = await served();
    const response = await request("/api/sessions/s/send", { method: "POST", body });
    expect(response.status).toBe(400);
    expect((await response.json()).error).toEqual({
      name: "InvalidInput",
      message: expect.stringMatching(why),
    });
    expect(await repo.list()).toEqual([]);
  });
});

describe("reading", () => {
  test("sessions, entries and runs come in pages that join up", async () => {
    const { client, host } = await served((_, index) => `answer ${index}`);
    for (const id of ["a", "a", "a", "b", "c"]) await (await host.send(id, "Hi")).value.answer();
    const first = await client.sessions({ limit: 2 });
    expect(await client.sessions({ cursor: first.cursor })).toEqual({
      sessions: [expect.objectContaining({ id: "c" })],
    });
    const newer = await client.entries("a", { limit: 4 });
    const older = await client.entries("a", { from: newer.next });
    expect(older.next).toBeUndefined();
    expect([...newer.entries, ...older.entries].reverse()).toEqual(
      (await until(client, "a", idle)).transcript,
    );
    const page = await client.runs("a", { limit: 2 });
    const rest = await client.runs("a", { cursor: page.cursor });
    expect([...page.runs, ...rest.runs]).toEqual((await client.runs("a")).runs);
    expect(rest.runs).toHaveLength(1);
  });

  test("what is not there is a 404 with a name, and looking creates nothing", async () => {
    const { client, host, repo } = await served(["Hello"]);
    await (await host.send("s", "Hi")).value.answer();
    const missing = (name) => ({ status: 404, name });
    await expect(client.watch("x").next()).rejects.toMatchObject(missing("SessionNotFound"));
    await expect(client.watch("s", { lane: "x" }).next()).rejects.toMatchObject(missing("LaneNotFound"));
    await expect(client.entries("s", { from: "x" })).rejects.toMatchObject(missing("EntryNotFound"));
    await expect(client.timeline("s", "x")).rejects.toMatchObject(missing("NotFound"));
    expect(await repo.list()).toHaveLength(1);
    expect((await client.session("s")).lanes).toHaveLength(1);
  });

  test("a timeline has the run's requests, retries, approvals and tools, with their cost", async () => {
    const usage = { input: 10, cost: { total: 0.5 } };
    const script = [
      "Earlier",
      { error: { message: "Overloaded", retryable: true } },
      { ...calls("refund"), usage },
      "Done",
    ];
    const paid = tool("refund", () => ({ content: "ok", usage: { cost: { total: 0.25 } } }), {
      approval: true,
    });
    const { client, host } = await served(script, { agent: { tools: [paid] } });
    await (await host.send("s", "Before")).value.answer();
    await client.send("s", "Go");
    const { operation } = await until(client, "s", (snapshot) => snapshot.operation?.status === "waiting");
    const open = await client.timeline("s", operation.id);
    expect(open.spans.at(-1)).toEqual({
      kind: "approval",
      name: "refund",
      invocationId: operation.approvals[0].invocationId,
      startedAt: expect.any(Number),
    });
    await client.approve("s", operation.approvals[0].invocationId);
    await until(client, "s", idle);
    expect(await client.timeline("s", operation.id)).toMatchObject({
      kind: "completed",
      prompt: "Go",
      usage: { cost: { total: 0.75 } },
      spans: [
        { kind: "request", error: "Overloaded" },
        { kind: "retry" },
        { kind: "request", costUsd: 0.5, tokens: 10 },
        { kind: "approval" },
        { kind: "tool", name: "refund", costUsd: 0.25 },
        { kind: "request" },
      ],
    });
  });

  test("the tree is cut at forks and lane tips", async () => {
    const { client, repo } = await served();
    const models = scriptedModels(() => "ok");
    const { harness } = await AgentHarness.create({ session: await repo.create({ id: "s" }), models });
    const fork = (await harness.prompt("root")).value.tipId;
    await harness.prompt("left");
    await harness.prompt({ prompt: "right", at: fork });
    await harness.close();
    expect((await client.tree("s")).branches).toMatchObject([
      { tipId: fork, parentId: null, preview: "root", entryCount: 2, lanes: [] },
      { parentId: fork, preview: "left", entryCount: 2, lanes: [] },
      { parentId: fork, preview: "right", entryCount: 2, lanes: ["main"] },
    ]);
  });
});

describe("watching", () => {
  test("the stream is a snapshot and then events, which fold to the host's own snapshot", async () => {
    const go = gate();
    const script = [{ text: paced(go, "A\n\ndata: x", "B"), ...calls("look") }, "C"];
    const { client, host, request } = await served(script, {
      agent: { tools: [tool("look", () => "seen")] },
    });
    await client.send("s", "Go");
    const reader = (await request("/api/sessions/s/watch")).body.getReader();
    expect(Buffer.from((await reader.read()).value).toString()).toMatch(
      /^event: snapshot\ndata: \{"lane":"main"/,
    );
    await reader.cancel();
    const types = [];
    for await (const { snapshot, event } of client.watch("s")) {
      types.push(event.type);
      go.resolve();
      if (!idle(snapshot)) continue;
      expect(snapshot).toEqual((await host.watch("s")).snapshot);
      break;
    }
    expect(types.lastIndexOf("resync")).toBe(0);
    expect(types).toContain("tool_end");
  });

  test("a client that drops after each event ends on the whole text, and the run never notices", async () => {
    const gates = [gate(), gate(), gate()];
    const { client } = await served([{ text: paced("A", gates[0], "B", gates[1], "C", gates[2]) }]);
    await client.send("s", "Go");
    for (const [index, text] of ["A", "AB", "ABC"].entries()) {
      expect(streamed(await until(client, "s", (snapshot) => streamed(snapshot).length > index))).toBe(text);
      gates[index].resolve();
    }
    expect(transcript(await until(client, "s", idle))).toEqual(["user: Go", "assistant: ABC"]);
  });

  test("a transcript that is too large for one snapshot comes as its newest entries, and says so", async () => {
    const { client, host } = await served();
    await host.use("s", async (harness) => {
      for (const text of ["first", "x".repeat(33 * 2 ** 20), "last"]) await harness.appendMessage(text);
      for await (const { snapshot } of client.watch("s")) {
        expect(snapshot.transcriptCut).toBe(true);
        expect(snapshot.transcript.map(({ message }) => message.content[0].text.slice(0, 4))).toEqual([
          "xxxx",
          "last",
        ]);
        break;
      }
    });
  });

  test("one watch goes on across a restart of the server", async () => {
    const path = join(tempDir(), "store.db");
    const first = await served([{ text: "Half", hang: true }], { repo: await sqliteRepo(path) });
    await first.client.send("s", "Go");
    const onDisconnect = vi.fn();
    let restarted = null;
    for await (const { snapshot } of first.client.watch("s", { onDisconnect })) {
      if (streamed(snapshot) === "Half" && !restarted) {
        await first.close();
        const { url, token } = first.server;
        restarted = await served(["Whole"], {
          repo: await sqliteRepo(path),
          token,
          port: Number(new URL(url).port),
        });
      }
      if (!idle(snapshot)) continue;
      expect(snapshot).toEqual((await restarted.host.watch("s")).snapshot);
      expect(transcript(snapshot).at(-1)).toBe("assistant: Whole");
      const { spans } = await first.client.timeline("s", snapshot.lastResult.runId);
      expect(spans[0]).toMatchObject({ kind: "request", recovered: true });
      break;
    }
    expect(onDisconnect).toHaveBeenCalled();
  });

  test("watchers share one watch of the host, which ends with the last of them", async () => {
    let open = 0;
    const wrap = (host) =>
      withMethods(host, {
        async watch(...args) {
          const watch = await host.watch(...args);
          open++;
          void watch.ended.then(() => open--);
          return watch;
        },
      });
    const { client, request } = await served(["Hello"], { wrap });
    await client.send("s", "Hi");
    await request("/api/sessions/s/watch", { method: "HEAD" });
    const watches = Array.from({ length: 20 }, () => client.watch("s"));
    await Promise.all(watches.map((watch) => watch.next()));
    expect(open).toBe(1);
    await Promise.all(watches.map((watch) => watch.return()));
    await vi.waitFor(() => expect(open).toBe(0), 10_000);
  });

  test.each([
    ["sqlite", (directory) => sqliteRepo(join(directory, "store.db"))],
    ["jsonl", jsonlRepo],
  ])("with no host, a %s store is followed beside its writer and cannot be changed", async (_, openRepo) => {
    const directory = tempDir();
    const [writing, reading] = [await openRepo(directory), await openRepo(directory)];
    await (await writing.create({ id: "s" })).close();
    const server = await serve({ repo: reading });
    onTestFinished(() => server.close().then(() => Promise.all([writing.close(), reading.close()])));
    const client = createClient({ url: `${server.url}/api`, token: server.token });
    const go = gate();
    let answered = null;
    for await (const { snapshot } of client.watch("s")) {
      const models = scriptedModels([{ text: paced("A", go, "B") }]);
      answered ??= (await AgentHarness.create({ session: await writing.open("s"), models })).harness.prompt(
        "Go",
      );
      if (streamed(snapshot) === "A") go.resolve();
      if (!idle(snapshot)) continue;
      expect(transcript(snapshot)).toEqual(["user: Go", "assistant: AB"]);
      break;
    }
    await answered;
    await expect(client.send("s", "Hi")).rejects.toMatchObject({ status: 403, name: "ServerReadOnly" });
  });
});

describe("the context of a request", () => {
  const inTrace = (digit) =>
    withTelemetryContext(
      trace.setSpanContext(ROOT_CONTEXT, {
        traceId: digit.repeat(32),
        spanId: digit.repeat(16),
        traceFlags: 1,
      }),
    );
  const traceOf = ({ telemetryContext }) =>
    telemetryContext && trace.getSpanContext(telemetryContext)?.traceId;

  test("a tool runs in its sender's trace, and a watcher hears events in that trace, not its own", async () => {
    const go = gate();
    const look = tool("look", (_, call) => traceOf(call.context));
    const { client } = await served([() => go.then(() => calls("look")), "Done"], {
      agent: { tools: [look] },
    });
    await client.send("s", "Go", {}, inTrace("a"));
    for await (const { event, context } of client.watch("s", {}, inTrace("b"))) {
      go.resolve();
      if (event.type !== "tool_end") continue;
      expect([messageText(event.result), traceOf(context)]).toEqual(["a".repeat(32), "a".repeat(32)]);
      break;
    }
  });

  test("hanging up fires that request's signal alone, and its run goes on", async () => {
    const signals = [];
    const [both, go] = [gate(), gate()];
    const wrap = (host) =>
      withMethods(host, {
        async execute(...args) {
          const result = await host.execute(...args);
          if (signals.push([args[0], args[2].abortSignal]) === 2) both.resolve();
          return go.then(() => result);
        },
      });
    const { client, errors } = await served(() => go.then(() => "Hello"), { wrap });
    const stop = new AbortController();
    const [dropped, kept] = [
      client.send("a", "Hi", {}, withAbortSignal(stop.signal)),
      client.send("b", "Hi"),
    ];
    await both;
    stop.abort();
    await expect(dropped).rejects.toThrow();
    const { a, b } = Object.fromEntries(signals);
    await vi.waitFor(() => expect(a.aborted).toBe(true), 10_000);
    expect(b.aborted).toBe(false);
    go.resolve();
    await kept;
    expect((await until(client, "a", idle)).lastResult.kind).toBe("completed");
    expect(errors).toEqual([]);
  });
});

test("a file is sent to a model that takes files, and refused by name for any other", async () => {
  const file = { type: "file", data: "AAAA", mimeType: "application/pdf", filename: "terms.pdf" };
  const models = scriptedModels(["Read"], { model: { takesFiles: true } });
  const { client } = await served([], { agent: { models } });
  for (const fault of [
    { data: "no base64" },
    { mimeType: "image/svg+xml" },
    { mimeType: "a/b;c" },
    { url: "x" },
  ])
    await expect(client.send("a", [{ ...file, ...fault }])).rejects.toMatchObject({ status: 400 });
  await client.send("a", [file]);
  await until(client, "a", idle);
  expect(models.requests.map(({ messages }) => messages[0].content)).toEqual([[file]]);
  await expect((await served()).client.send("a", [file])).rejects.toMatchObject({
    status: 400,
    message: expect.stringMatching(/takes no files.*terms\.pdf/),
  });
});

test("an image that a provider would refuse is kept out of the history, and a large one is taken", async () => {
  const { request, repo } = await served(["Seen", "Seen"]);
  const post = async (path, body) => {
    const response = await request(path, { method: "POST", body: JSON.stringify(body) });
    await response.text();
    return response.status;
  };
  const statuses = async (mimeType, data) => [
    await post("/api/sessions/a/send", { message: [{ type: "image", mimeType, data }] }),
    await post("/api/chat", {
      id: "b",
      messages: [
        { id: "m", role: "user", parts: [{ type: "file", url: `data:${mimeType};base64,${data}` }] },
      ],
    }),
  ];
  for (const image of [
    ["image/heic", "AAAA"],
    ["image/svg+xml", "AAAA"],
    ["image/png", "no base64"],
    ["image/png", ""],
  ])
    expect(await statuses(...image)).toEqual([400, 400]);
  expect(await repo.list()).toEqual([]);
  expect(await statuses("image/jpeg", "AAAA".repeat(1_900_000))).toEqual([202, 200]);
});

describe("nothing that a caller says is ignored", () => {
  test.each([
    ["?verbose=1", /verbose/],
    ["/sessions?prefx=a", /prefx/],
    ["/sessions?prefix=a&prefix=b", /prefix/],
    ["/sessions/s?lane=side", /lane/],
    ["/sessions/s/entries?cursor=a", /cursor/],
    ["/sessions/s/tree?lane=side", /lane/],
    ["/sessions/s/runs?cursor=gone", /names no run/],
    ["/sessions/s/runs?lane=side", /side/],
    ["/sessions/s/watch?lanes=side", /lanes/],
    ["/chat/s/stream?lane=side", /lane/],
    ["/chat/s/messages?limt=1", /limt/],
    ["/sessions/s/send?id=m", /id/, { message: "Hi" }],
    ["/sessions/s/send", /cache/, { message: [{ type: "text", text: "Hi", cache: true }] }],
  ])("%s is refused", async (path, why, body) => {
    const { client, request } = await served(() => "Hello");
    await client.send("s", "Hi");
    const response = await request(`/api${path}`, body && { method: "POST", body: JSON.stringify(body) });
    expect(response.ok).toBe(false);
    expect((await response.json()).error.message).toMatch(why);
  });

  test.each([
    [/"lanes" is not an option/, (client) => client.watch("s", { lanes: "side" }).next()],
    [/"message" is not an option/, (client) => client.send("s", "Hi", { message: "Other" })],
    [/plain object/, (client) => client.send("s", "Hi", new Map([["id", "m"]]))],
    [/argument too many/, (client) => client.send("s", "Hi", {}, { id: "m" })],
    [/argument too many/, (client) => client.tree("s", undefined, { lane: "side" })],
    [/id is undefined/, (client) => client.send(undefined, "Hi")],
    [/cursor is not text/, (client) => client.sessions({ cursor: null })],
    [/"headers" is not an option/, async () => createClient({ url: "/api", headers: {} })],
  ])("the client refuses with %s", async (why, call) => {
    const { client, repo } = await served(["Hello"]);
    await expect(call(client)).rejects.toMatchObject({
      name: "InvalidInput",
      message: expect.stringMatching(why),
    });
    expect(await repo.list()).toEqual([]);
  });
});
