import { setImmediate as tick } from "node:timers/promises";
import { applyFrames } from "@keelson/core/internal";
import { localModel } from "@keelson/pi-ai";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { answer, ask, FORMATS, resultOf, serve, serveRaw, user, WRITE } from "./support.ts";

describe.each(FORMATS)("%s", (format) => {
  const other = FORMATS.find((name) => name !== format);

  test("streams frames, and settles a message with no scratch fields", async () => {
    const server = await serve({
      thinking: ["h", "m"],
      signature: "signed",
      text: ["one ", "two"],
      toolCalls: [{ id: "a", name: "write", arguments: ['{"path"', ':"é"}'] }],
      usage: { input: 100, output: 10, cacheRead: 50 },
    });
    const model = server.model(format, { cost: { input: 1e6, output: 2e6, cacheRead: 0, cacheWrite: 0 } });
    const { message, frames, failure } = await ask(model, { tools: [WRITE] });

    expect(failure).toBeUndefined();
    expect(frames).toEqual([
      { type: "thinking_delta", contentIndex: 0, delta: "h" },
      { type: "thinking_delta", contentIndex: 0, delta: "m" },
      { type: "text_delta", contentIndex: 1, delta: "one " },
      { type: "text_delta", contentIndex: 1, delta: "two" },
      { type: "toolcall_start", contentIndex: 2, id: "a", name: "write" },
      { type: "toolcall_delta", contentIndex: 2, delta: '{"path"' },
      { type: "toolcall_delta", contentIndex: 2, delta: ':"é"}' },
    ]);
    expect(message.content).toStrictEqual([
      {
        type: "thinking",
        thinking: "hm",
        thinkingSignature: format === "openai" ? "reasoning_content" : "signed",
      },
      { type: "text", text: "one two" },
      { type: "toolCall", id: "a", name: "write", arguments: { path: "é" } },
    ]);
    expect(message).toMatchObject({
      stopReason: "toolUse",
      usage: { input: 100, output: 10, cacheRead: 50, totalTokens: 160, cost: { total: 120 } },
    });
    expect(server.requests[0]).toMatchObject({ system: "Be brief.", tools: ["write"] });
  });

  test("a frame arrives while the stream is open, and an abort keeps it and hangs up", async () => {
    const controller = new AbortController();
    const reply = { text: ["one two", new Promise(() => {})] };
    const { message, failure, requests } = await answer(format, reply, {
      signal: controller.signal,
      onFrame: () => controller.abort(),
    });
    expect(message).toMatchObject({ stopReason: "aborted", content: [{ text: "one two" }] });
    expect(failure).toBeUndefined();
    await requests[0].closed;
  });

  test("an abort ends the wait for headers, and one beforehand makes no request", async () => {
    const controller = new AbortController();
    const server = await serve(() => new Promise(() => controller.abort()));
    for (const _ of [1, 2]) {
      const { message } = await ask(server.model(format), { signal: controller.signal });
      expect(message.stopReason).toBe("aborted");
    }
    expect(server.requests).toHaveLength(1);
  });

  test("timeoutMs bounds the wait for headers", async () => {
    const silent = await answer(format, () => new Promise(() => {}), { options: { timeoutMs: 20 } });
    expect(silent.failure).toEqual({ retryable: true });
  });

  test("a paced stream arrives whole", async () => {
    const slow = await answer(format, { text: "abc", chunkChars: 1, delayMs: 5 });
    expect(slow.message).toMatchObject({ stopReason: "stop", content: [{ text: "abc" }] });
  });

  test.each([
    ['{"path":"a","text":"hel', "length"],
    ['{"path":"a","text":"hel', "stop"],
    ['{"path":"notes/a', "toolUse"],
    ['{"a":1}{"b":2}', "toolUse"],
    ["[1]", "toolUse"],
    ["null", "toolUse"],
    ["", "length"],
  ])("arguments %j ending in %s are partial", async (text, finish) => {
    const { message } = await answer(format, {
      toolCalls: [{ id: "a", name: "write", arguments: text }],
      finish,
    });
    expect(message.stopReason).toBe(finish);
    expect(message.content).toEqual([
      { type: "toolCall", id: "a", name: "write", arguments: {}, partialArguments: text },
    ]);
  });

  test("a call with no argument text is whole, also before one that the limit cut", async () => {
    const bare = { name: "now", arguments: [] };
    const alone = await answer(format, { toolCalls: [bare] });
    expect(alone.message.content).toEqual([{ type: "toolCall", id: "call_0_0", name: "now", arguments: {} }]);
    const two = await answer(format, { toolCalls: [bare, bare], finish: "length" });
    expect(two.message.content.map((call) => call.partialArguments)).toEqual([undefined, ""]);
  });

  test("arguments are not coerced, and long ones arrive whole", async () => {
    const input = { count: null, path: true, text: 'a "line" 😀\n'.repeat(5000) };
    const reply = { toolCalls: [{ name: "write", arguments: input }], chunkChars: 10 };
    const { message } = await answer(format, reply, { tools: [WRITE] });
    expect(message.content[0].arguments).toEqual(input);
  });

  test("arguments are not parsed at each delta", async () => {
    const parse = vi.spyOn(JSON, "parse");
    onTestFinished(() => parse.mockRestore());
    const input = { text: "line\n".repeat(200) };
    const reply = { toolCalls: [{ name: "write", arguments: input }], chunkChars: 4 };
    const { message } = await answer(format, reply, { tools: [WRITE] });
    expect(message.content[0].arguments).toEqual(input);
    expect(parse.mock.results.filter(({ type }) => type === "throw").length).toBeLessThan(10);
  });

  test("two calls with one id stay two calls", async () => {
    const toolCalls = ["a", "b"].map((path) => ({ id: "call_0", name: "write", arguments: { path } }));
    const { message } = await answer(format, { toolCalls, chunkChars: 3 });
    expect(message.content.map((call) => call.arguments)).toEqual([{ path: "a" }, { path: "b" }]);
  });

  test("a burst of deltas arrives whole and in order", async () => {
    const text = Array.from({ length: 20_000 }, (_, index) => `${index} `);
    const { frames } = await answer(format, { text });
    expect(frames.map((frame) => frame.delta)).toEqual(text);
  });

  test("a finished answer may be empty", async () => {
    const { message, failure } = await answer(format, {});
    expect([message.stopReason, message.content, failure]).toEqual(["stop", [], undefined]);
  });

  test("a signature goes back to its own model and to no other", async () => {
    const server = await serve({
      thinking: "hm",
      signature: "secret-signature",
      toolCalls: [{ name: "write" }],
    });
    const { message } = await ask(server.model("anthropic"));
    const messages = [user("hello"), message, resultOf(message.content[1])];
    await ask(server.model("anthropic"), { messages });
    const switched = await ask(server.model(format, { id: "another" }), { messages });

    expect(switched.failure).toBeUndefined();
    const sent = server.requests.map(({ body }) => JSON.stringify(body).includes("secret-signature"));
    expect(sent).toEqual([false, true, false]);
  });

  test("the server refuses the result whose failed call pi-ai dropped, and repeated ids", async () => {
    const server = await serve({ toolCalls: [{ id: "a", name: "write" }] });
    const { message } = await ask(server.model(other));
    const result = resultOf(message.content[0]);
    const refusal = async (...rest) =>
      (await ask(server.model(format), { messages: [user("hi"), ...rest] })).message;
    expect((await refusal({ ...message, stopReason: "error" }, result)).errorMessage).toMatch(
      /a has no call/,
    );
    expect((await refusal(message, result, message, result)).errorMessage).toMatch(/a is not unique/);

    const dropResult = async (payload) => ({ ...payload, messages: payload.messages.slice(0, -1) });
    const cut = await ask(server.model(format), {
      messages: [user("hi"), message, result],
      onPayload: dropResult,
    });
    expect(cut.message.errorMessage).toMatch(/a has no result/);
  });

  test("options, the thinking level and a changed payload reach the wire", async () => {
    const { requests } = await answer(format, "ok", {
      thinkingLevel: "high",
      options: { headers: { "x-tenant": "acme" } },
      onPayload: async (payload) => ({ ...payload, model: "changed" }),
    });
    expect(requests[0].headers["x-tenant"]).toBe("acme");
    expect(requests[0].body).toMatchObject({
      model: "changed",
      ...(format === "openai" ? { reasoning_effort: "high" } : { thinking: { type: "enabled" } }),
    });
  });

  test("a schema's definitions go with its references", async () => {
    const parameters = {
      type: "object",
      properties: { to: { $ref: "#/$defs/id" } },
      $defs: { id: { type: "string" } },
    };
    const { requests } = await answer(format, "ok", { tools: [{ ...WRITE, parameters }] });
    const [tool] = requests[0].body.tools;
    expect(tool.input_schema ?? tool.function.parameters).toMatchObject(parameters);
  });

  test("other users of fetch get the untouched response, even from inside a call", async () => {
    const url = await serveRaw((response) => response.end("plain"));
    const seen = [];
    const visit = async () => void seen.push((await fetch(url)).url);
    const { failure } = await answer(format, "ok", { onPayload: visit });
    await visit();
    expect(failure).toBeUndefined();
    expect(seen).toEqual([`${url}/`, `${url}/`]);
  });
});

describe("chat completions as other servers send them", () => {
  const call = (index, id, name, text) => ({
    tool_calls: [{ index, id, function: { name, arguments: text } }],
  });

  async function bytewise(deltas, lineEnd = "\n") {
    const choices = [...deltas.map((delta) => ({ delta })), { delta: {}, finish_reason: "tool_calls" }];
    const body = choices.map(
      (choice) => `data: ${JSON.stringify({ choices: [choice] })}${lineEnd}${lineEnd}`,
    );
    return askBytewise(body.join(""));
  }

  async function askBytewise(body, api) {
    const baseUrl = await serveRaw(async (response) => {
      for (const byte of Buffer.from(body)) {
        response.write(Buffer.of(byte));
        await tick();
      }
      response.end();
    });
    return ask(localModel({ baseUrl, id: "model", ...(api && { api }) }));
  }

  test("Anthropic's events are whole when a CR comes apart from its LF", async () => {
    const body = [
      { type: "message_start", message: { usage: {} } },
      { type: "message_delta", delta: { stop_reason: "end_turn" }, usage: { output_tokens: 1 } },
      { type: "message_stop" },
    ].map((event) => `event: ${event.type}\r\ndata: ${JSON.stringify(event)}\r\n\r\n`);
    const { message } = await askBytewise(body.join(""), "anthropic-messages");
    expect([message.stopReason, message.errorMessage]).toEqual(["stop", undefined]);
  });

  test.each(["\n", "\r\n"])("interleaved blocks, a byte at a time, with line end %j", async (lineEnd) => {
    const { message, frames } = await bytewise(
      [
        { content: "😀" },
        call(0, "x", "write", '{"path":'),
        call(1, "x", "write", '{"path":'),
        { content: "!" },
        call(0, "x", undefined, '"é"}'),
        call(1, "x", undefined, '"b"}'),
      ],
      lineEnd,
    );
    expect(message).toMatchObject({
      stopReason: "toolUse",
      content: [{ text: "😀!" }, { arguments: { path: "é" } }, { arguments: { path: "b" } }],
    });
    expect(applyFrames({ ...message, content: [] }, frames).content).toMatchObject([
      { text: "😀!" },
      { partialArguments: '{"path":"é"}' },
      { partialArguments: '{"path":"b"}' },
    ]);
  });

  test("calls that all have index 0 stay apart", async () => {
    const { message } = await bytewise([call(0, "x", "write", '{"n":1}'), call(0, "y", "write", '{"n":2}')]);
    expect(message.content).toMatchObject([
      { id: "x", arguments: { n: 1 } },
      { id: "y", arguments: { n: 2 } },
    ]);
  });
});
