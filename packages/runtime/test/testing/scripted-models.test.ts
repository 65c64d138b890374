import { scriptedModels } from "@keelson/runtime/testing";
import { completeUsage, messageText } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { gate } from "../support.ts";
import { MODEL, request, response, text, toolCall, toolResult, user } from "./support.ts";

/** Makes one request of a port, and gives the response with its frames. */
async function ask(port, more = {}, method = "stream") {
  const frames = [];
  return { ...(await port[method](request(more), (frame) => frames.push(frame))), frames };
}

const play = (reply, more, options) => ask(scriptedModels([reply], options), more);
const used = (input, output) => completeUsage({ input, output });

describe("a reply", () => {
  test("that is a string is an answer in one piece", async () => {
    expect(await play("Hello")).toEqual({
      message: response([text("Hello")], { usage: used(1, 2) }),
      frames: [{ type: "text_delta", contentIndex: 0, delta: "Hello" }],
    });
  });

  test("streams its thinking, its text and its calls in that order", async () => {
    const toolCalls = [
      { name: "look", args: { a: 1 } },
      { name: "look", id: "mine" },
    ];
    expect(await play({ thinking: "Hm", thinkingSignature: "sig", text: ["On", "e"], toolCalls })).toEqual({
      message: response(
        [
          { type: "thinking", thinking: "Hm", thinkingSignature: "sig" },
          text("One"),
          toolCall("call_0_0", { arguments: { a: 1 } }),
          toolCall("mine"),
        ],
        { usage: used(1, 4), stopReason: "toolUse" },
      ),
      frames: [
        { type: "thinking_delta", contentIndex: 0, delta: "Hm" },
        { type: "text_delta", contentIndex: 1, delta: "On" },
        { type: "text_delta", contentIndex: 1, delta: "e" },
        { type: "toolcall_start", contentIndex: 2, id: "call_0_0", name: "look" },
        { type: "toolcall_delta", contentIndex: 2, delta: '{"a":1}' },
        { type: "toolcall_start", contentIndex: 3, id: "mine", name: "look" },
        { type: "toolcall_delta", contentIndex: 3, delta: "{}" },
      ],
    });
  });

  test.each([
    [' {"a":1}', { arguments: { a: 1 } }],
    ['{"a":', { partialArguments: '{"a":' }],
    ["[1]", { partialArguments: "[1]" }],
  ])("sends the arguments %j as they are", async (args, fields) => {
    const { message } = await play({ toolCalls: [{ name: "look", args }] });
    expect(message.content).toEqual([toolCall("call_0_0", fields)]);
  });

  test("can be cut by the output limit, and report its own usage", async () => {
    const { message } = await play({ text: "Hello", stopReason: "length", usage: { input: 7, output: 9 } });
    expect(message).toEqual(response([text("Hello")], { stopReason: "length", usage: used(7, 9) }));
  });

  test("fails after its content, and is not retried unless it says so", async () => {
    const { message, failure } = await play({ text: "Hel", error: { message: "Broke", status: 500 } });
    expect({ message, failure }).toEqual({
      message: response([text("Hel")], { stopReason: "error", errorMessage: "Broke", usage: used(1, 1) }),
      failure: { retryable: false, status: 500 },
    });
  });

  test("ends at its signal with what has come so far, and sends no more", async () => {
    const stop = new AbortController();
    const ended = gate();
    async function* pieces() {
      try {
        yield "One";
        stop.abort();
        yield "Two";
      } finally {
        ended.resolve();
      }
    }
    const { message, frames } = await play({ text: pieces() }, { signal: stop.signal });
    await ended;
    expect(message).toEqual(response([text("One")], { stopReason: "aborted" }));
    expect(frames.map(({ delta }) => delta)).toEqual(["One"]);
  });

  test("that the script lacks is a failure that names it", async () => {
    const port = scriptedModels([(_, index) => `Reply ${index}`]);
    expect(messageText((await ask(port)).message)).toBe("Reply 0");
    expect((await ask(port)).message.errorMessage).toBe("The script has no reply number 2. Add one.");
  });

  test("that is deferred has a handle, whose polls follow their own script", async () => {
    const port = scriptedModels([{ deferred: "job" }], { polls: [{ toolCalls: [{ name: "look" }] }] });
    const handle = { provider: "acme", modelId: "one", api: "chat", id: "job" };
    expect((await ask(port)).message).toEqual(response([], { stopReason: "deferred", deferred: handle }));
    expect((await ask(port, { handle }, "poll")).message).toEqual(
      response([toolCall("polled_0_0")], { stopReason: "toolUse" }),
    );
    await port.cancel({ handle });
    expect([port.polled, port.cancelled]).toEqual([[handle], [handle]]);
  });
});

describe("the port", () => {
  const malformed = { messages: [] };

  test("refuses a malformed request, and keeps the reply for the next", async () => {
    const port = scriptedModels(["Hello"]);
    const { message, failure } = await ask(port, malformed);
    expect([message.errorMessage, failure]).toEqual([
      "The request is malformed: it has no messages.",
      { retryable: false, status: 400 },
    ]);
    expect(messageText((await ask(port)).message)).toBe("Hello");
    expect(port.requests).toHaveLength(2);
  });

  test.each([malformed, {}])("neither checks nor counts with `check: false`", async (more) => {
    expect((await play("Hello", more, { check: false })).message).toEqual(response());
  });

  test("with a rule of its own refuses without a reason, and answers probes itself", async () => {
    const port = scriptedModels(["Hello"], { refuses: ({ systemPrompt }) => systemPrompt === "Bad" });
    const { message, failure } = await ask(port, { systemPrompt: "Bad" });
    expect([message.errorMessage, failure]).toEqual([
      "The request was refused.",
      { retryable: false, status: 400, refused: true },
    ]);
    expect(messageText((await ask(port, { probe: true })).message)).toBe("OK");
    expect(messageText((await ask(port)).message)).toBe("Hello");
    expect(messageText((await play("Scripted", { probe: true })).message)).toBe("Scripted");
  });

  test("has its default model and any that it is handed, unless it is given a list", () => {
    const port = scriptedModels([], { model: { contextWindow: 9 } });
    expect(port.defaultModel).toEqual({
      provider: "scripted",
      id: "model",
      api: "scripted",
      contextWindow: 9,
      maxTokens: 16_384,
      cost: { input: 0, output: 0 },
    });
    expect(port.find({ provider: "scripted", modelId: "model" })).toBe(port.defaultModel);
    expect(port.find({ provider: "acme", modelId: "one" }, MODEL)).toBe(MODEL);
    const listed = scriptedModels([], { models: [MODEL] });
    expect(listed.defaultModel).toBe(MODEL);
    expect(listed.find({ provider: "acme", modelId: "two" }, { ...MODEL, id: "two" })).toBeUndefined();
    expect(listed.find({ provider: "other", modelId: "one" })).toBeUndefined();
  });

  test("refuses an option that it does not have", () => {
    expect(() => scriptedModels([], { poll: [] })).toThrow(
      '"poll" is not an option of scriptedModels. Use: check, model, models, polls, refuses.',
    );
  });
});

describe("tokens", () => {
  const tokens = (count) => "x".repeat(4 * count);

  test.each([
    [2, { messages: [user("12345")] }],
    [4, { messages: [user("日本語abcd")] }],
    [3, { systemPrompt: tokens(2), messages: [user(tokens(1))] }],
    [
      4,
      { messages: [user(tokens(1)), response([toolCall("a", { arguments: { a: 10 } })]), toolResult("a")] },
    ],
  ])("%i are counted in request %#", async (count, more) => {
    expect((await play("Hello", more)).message.usage.input).toBe(count);
  });

  test.each([
    [800, 699, 101, undefined],
    [800, 700, 101, "700 tokens and an output limit of 101 do not fit a window of 800."],
    [800, 800, 101, "800 tokens and an output limit of 101 do not fit a window of 800."],
    [800, 800, 100, undefined],
    [800, 801, 100, "801 tokens do not fit a window of 800."],
    [800, 801, 101, "801 tokens do not fit a window of 800."],
    [20_000, 19_000, 2048, undefined],
    [20_000, 19_000, 2049, "19000 tokens and an output limit of 2049 do not fit a window of 20000."],
  ])(
    "a window of %i, an input of %i and a limit of %i: %s",
    async (contextWindow, input, maxTokens, error) => {
      const model = { ...MODEL, contextWindow };
      const { message, failure } = await play("Hello", {
        model,
        options: { maxTokens },
        messages: [user(tokens(input))],
      });
      expect([message.errorMessage, failure]).toEqual([
        error,
        error && { retryable: false, status: 400, overflow: true },
      ]);
    },
  );

  test.each([
    [599, undefined],
    [600, true],
    [0, true],
  ])("the limit counts unless the last usage, %i, is under the port's 600", async (input, overflow) => {
    const counted = response([text(tokens(100))], { usage: used(input, 0) });
    const messages = [user(tokens(500)), counted, user(tokens(50)), response(), user(tokens(50))];
    const model = { ...MODEL, contextWindow: 800, maxTokens: 200 };
    expect((await play("Hello", { model, messages })).failure?.overflow).toBe(overflow);
  });
});
