// What only this source has. The providers' rules are tested for all sources in packages/provider-suite.
import { aiSdkModels, aiSdkTools } from "@keelson/ai-sdk";
import { extractReasoningMiddleware, simulateReadableStream, tool, wrapLanguageModel } from "ai";
import { MockLanguageModelV3, MockLanguageModelV4 } from "ai/test";
import { jsonlRepo, memoryRepo, messageText, unwrap } from "keelson";
import { describe, expect, test, vi } from "vitest";
import { z } from "zod";
import { OLD_NODE } from "../../../scripts/old-node.mjs";
import { tempDir } from "../../keelson/test/support.ts";
import { png } from "../../provider-suite/mock/png.mjs";
import { connect, FORMATS } from "../../provider-suite/mock/sources.mjs";
import { agent, port, provider } from "./support.ts";

const look = (result = () => "Seen.") => ({
  name: "look",
  description: "Look",
  parameters: { type: "object", properties: { at: { type: "string" } } },
  execute: vi.fn(result),
});
const thinkThenLook = ({ messages }) =>
  messages.at(-1).role === "user" && messages.at(-2)?.role !== "tool"
    ? { thinking: "Let me see.", text: "One moment.", toolCalls: [{ name: "look", arguments: { at: "it" } }] }
    : "Done.";
const signatures = ({ messages }) =>
  messages.flatMap(({ thinking, toolCalls }) =>
    [...thinking, ...toolCalls].flatMap((part) => part.signature ?? []),
  );
const usage = { inputTokens: { total: 10, cacheRead: 4 }, outputTokens: { total: 2 } };
const finish = (unified) => ({ type: "finish", finishReason: { unified, raw: undefined }, usage });
const streaming = (chunks, Mock = MockLanguageModelV4) =>
  new Mock({ doStream: async () => ({ stream: simulateReadableStream({ chunks, chunkDelayInMs: null }) }) });

describe.skipIf(OLD_NODE)("aiSdkModels", () => {
  test("the first model is the default, and `list` names each for setModel", async () => {
    const { formats, requests } = await provider();
    const models = aiSdkModels(Object.values(formats).map((model) => ({ model, contextWindow: 100_000 })));
    expect(models.list.map(({ provider }) => provider)).toEqual(["anthropic", "openai", "openai", "google"]);
    const harness = await agent({ models });
    await harness.ask();
    await harness.setModel(models.list[3]);
    expect((await harness.ask()).finalMessage).toMatchObject({
      provider: "google",
      model: "gemini-3.1-pro-preview",
    });
    expect(requests.map(({ format }) => format)).toEqual(["anthropic", "gemini"]);
  });

  test("a description that cannot work is refused, with the next step", async () => {
    const { formats, openai } = await provider();
    const good = { model: formats.responses, contextWindow: 1000 };
    for (const [given, pattern] of [
      [[], /needs a list/],
      [good, /needs a list/],
      [[formats.chat], /not a provider's object/],
      [[{ ...good, model: "openai/gpt-5.4" }], /gateway\(id\)/],
      [[{ ...good, model: openai.embedding("text-embedding-3-small") }], /not a provider's object/],
      [[good, { model: formats.chat }], /contextWindow of model 2 .* is undefined/],
      [[{ ...good, maxTokens: 0 }], /maxTokens of model 1/],
      [[{ ...good, maxOutputTokens: 5 }], /"maxOutputTokens" is not an option/],
      [[{ ...good, cost: { input: 1 } }], /needs `input` and `output`/],
      [[{ ...good, cost: { input: 1, output: 1, cached: 1 } }], /"cached" is not an option of the cost/],
      [[good, { ...good, model: openai.chat("gpt-5.4") }], /Two models are named openai\/gpt-5.4/],
    ])
      expect(() => aiSdkModels(given)).toThrow(pattern);
    await expect(agent({ models: aiSdkModels([good]), limits: { maxCostUsd: 1 } })).rejects.toThrow(/price/);
  });

  test.each(FORMATS)(
    "%s: reasoning, text and arguments stream as frames, after one request",
    async (format) => {
      const { formats, requests } = await provider((request, index) =>
        index === 0 ? { ...thinkThenLook(request), chunkChars: 4 } : { status: 503 },
      );
      const harness = await agent({ models: port(formats[format]), tools: [look()] });
      const seen = {};
      harness.events.on("message_update", ({ frame }) => {
        seen[frame.type] = (seen[frame.type] ?? "") + (frame.delta ?? frame.name);
      });
      expect((await harness.ask()).error.message).toMatch(/503/);
      expect(seen).toEqual({
        // OpenAI's own chat completions show no reasoning.
        thinking_delta: format === "chat" ? undefined : "Let me see.",
        text_delta: "One moment.",
        toolcall_start: "look",
        toolcall_delta: '{"at":"it"}',
      });
      expect(requests).toHaveLength(2);
    },
  );

  test.each([
    ["anthropic", '{"at":"i', "length"],
    ["anthropic", "", "length"],
    ["responses", '{"at":"i', "toolUse"],
    ["chat", '["it"]', "toolUse"],
  ])("%s: the arguments %j, ended for %s, never run", async (format, text, finish) => {
    const toolCalls = [{ name: "look", arguments: [text] }];
    const { formats } = await provider((_, index) => (index === 0 ? { toolCalls, finish } : "Done."));
    const tools = [look()];
    const harness = await agent({ models: port(formats[format]), tools });
    await harness.ask();
    const [, response] = await harness.findEntries({ order: "oldestFirst" });
    expect(response.message.content).toMatchObject([{ arguments: {}, partialArguments: text }]);
    expect(tools[0].execute).not.toHaveBeenCalled();
  });

  test.each(["anthropic", "responses", "gemini"])(
    "%s: signatures go back as they came after a restart, and to no other model",
    async (format) => {
      const { formats, requests, anthropic, openai, google } = await provider(thinkThenLook);
      const directory = tempDir();
      const other = {
        anthropic: anthropic("claude-opus-4-6"),
        responses: openai("gpt-5.2"),
        gemini: google("gemini-2.5-pro"),
      }[format];
      for (const model of [formats[format], formats[format], other]) {
        const repo = await jsonlRepo(directory);
        const harness = await agent({ repo, models: port(model), tools: [look()], thinkingLevel: "low" });
        expect((await harness.ask()).kind).toBe("completed");
        await repo.close();
      }
      // The provider checks each signature that it gets.
      expect(requests.map(({ refused }) => refused)).toEqual(Array(6).fill(undefined));
      expect(signatures(requests[1])).not.toEqual([]);
      expect(requests[2].messages.slice(0, 3)).toEqual(requests[1].messages);
      expect(signatures(requests[4])).toEqual([]);
      expect(JSON.stringify(requests[4].body)).not.toMatch(/Let me see|"(?:rs|fc|msg)_/);
    },
  );

  test("redacted thinking goes back whole", async () => {
    const block = { type: "redacted_thinking", data: "c2VhbGVk" };
    const text = [
      { type: "content_block_start", index: 7, content_block: block },
      { type: "content_block_stop", index: 7 },
    ];
    const { formats, requests } = await provider(() => ({
      text: ["Hm.", ...text],
      toolCalls: requests.length === 1 ? [{ name: "look", arguments: {} }] : [],
    }));
    await (await agent({ models: port(formats.anthropic), tools: [look()] })).ask();
    expect(requests[1].body.messages[1].content).toContainEqual(block);
  });

  test.each(FORMATS)(
    "%s: a session goes from pi-ai to the AI SDK and back, in the middle of a turn",
    async (format) => {
      const { url, requests } = await provider(thinkThenLook);
      const repo = memoryRepo();
      const tools = [{ ...look(), approval: true }];
      let waiting = null;
      for (const source of ["pi-ai", "ai-sdk", "pi-ai"]) {
        const { models, model } = await connect(source, { url, format });
        const harness = await agent({ repo, models, model, tools, thinkingLevel: "low" });
        if (waiting) {
          unwrap(await harness.approve(waiting.invocationId));
          expect(unwrap(await harness.resume()).kind, source).toBe("completed");
        }
        [waiting] = (await harness.ask()).approvals;
        await harness.close();
      }
      expect(requests.map(({ refused }) => refused)).toEqual(Array(5).fill(undefined));
      expect(requests[4].messages.filter(({ role }) => role === "tool")).toHaveLength(2);
    },
  );

  test.each(FORMATS)("%s: files and images arrive as such, from a user and from a tool", async (format) => {
    const pdf = { type: "file", data: btoa("%PDF-1.7"), mimeType: "application/pdf", filename: "a.pdf" };
    const named = { ...pdf, mimeType: "application/pdf; name=a" };
    const { formats, requests } = await provider(thinkThenLook);
    const tools = [look(() => ({ content: [{ type: "text", text: "Here." }, png(3, 2), named] }))];
    const harness = await agent({ models: port(formats[format]), tools });
    expect((await harness.ask([{ role: "user", content: [png(1, 1), pdf] }])).kind).toBe("completed");
    const { messages } = requests[1];
    expect(messages.flatMap(({ images }) => images.map(({ width }) => width))).toEqual([1, 3]);
    expect(messages.flatMap(({ files }) => files.map(({ data }) => data))).toEqual([pdf.data, pdf.data]);
  });

  test("a kind of file that the provider object turns down fails its own run, and no later one", async () => {
    const { formats } = await provider();
    const harness = await agent({ models: port(formats.anthropic) });
    const zip = { type: "file", data: btoa("PK"), mimeType: "application/zip" };
    expect((await harness.ask([{ role: "user", content: [zip] }])).kind).toBe("failed");
    expect((await harness.ask()).kind).toBe("completed");
  });

  /** The request that a prompt leads to. */
  async function sent(pick, options = {}, fields = {}) {
    const server = await provider();
    const model = typeof pick === "string" ? server.formats[pick] : pick(server);
    const harness = await agent({ models: port(model, fields), systemPrompt: "Be brief.", ...options });
    expect((await harness.ask()).error).toBeUndefined();
    return server.requests[0];
  }

  test("thinking levels reach each provider, and `off` is sent only where it is known to be taken", async () => {
    const high = { thinkingLevel: "high" };
    expect((await sent("anthropic", high)).body.output_config).toEqual({ effort: "high" });
    expect((await sent("responses", high)).body.reasoning.effort).toBe("high");
    expect((await sent("gemini", high)).body.generationConfig.thinkingConfig.thinkingLevel).toBe("high");
    expect((await sent("anthropic")).body.thinking).toEqual({ type: "disabled" });
    expect((await sent("responses")).body.reasoning.effort).toBe("none");
    expect((await sent(({ openai }) => openai("gpt-5"))).body.reasoning.effort).toBe("minimal");
    expect((await sent(({ openai }) => openai.chat("llama"))).body.reasoning_effort).toBeUndefined();
  });

  test("a thinking budget stays within the output limit, and a limit that nobody stated is not made up", async () => {
    const haiku = ({ anthropic }) => anthropic("claude-haiku-4-5");
    const high = { thinkingLevel: "high" };
    expect((await sent(haiku, high, { maxTokens: 8000 })).body).toMatchObject({
      max_tokens: 8000,
      thinking: { budget_tokens: 4000 },
    });
    expect((await sent(haiku, high, { maxTokens: 1000 })).body.thinking).toEqual({ type: "disabled" });
    expect((await sent("anthropic")).maxTokens).toBe(32_000);
    expect((await sent("responses")).maxTokens).toBeUndefined();
    expect((await sent("responses", {}, { maxTokens: 900 })).maxTokens).toBe(900);
  });

  test("stream options and headers go out, and providerOptions win over Keelson's own", async () => {
    const streamOptions = {
      temperature: 0.5,
      maxTokens: 99,
      headers: { "x-team": "a" },
      metadata: { user_id: "u" },
    };
    expect(await sent("anthropic", { streamOptions })).toMatchObject({
      body: { temperature: 0.5, max_tokens: 99, metadata: { user_id: "u" } },
      headers: { "x-team": "a" },
    });
    const own = {
      store: false,
      include: ["reasoning.encrypted_content"],
      prompt_cache_key: expect.any(String),
    };
    expect((await sent("responses")).body).toMatchObject(own);
    const providerOptions = { openai: { promptCacheKey: "mine", textVerbosity: "low" } };
    expect((await sent("responses", {}, { providerOptions })).body).toMatchObject({
      ...own,
      prompt_cache_key: "mine",
      text: { verbosity: "low" },
    });
  });

  test("Claude's prompt is cached up to its end, for as long as cacheRetention says", async () => {
    const marks = async (cacheRetention) => {
      const { body } = await sent("anthropic", { streamOptions: { cacheRetention } });
      return [body.system[0].cache_control, body.messages[0].content[0].cache_control];
    };
    expect(await marks(undefined)).toEqual(Array(2).fill({ type: "ephemeral" }));
    expect(await marks("long")).toEqual(Array(2).fill({ type: "ephemeral", ttl: "1h" }));
    expect(await marks("none")).toEqual([undefined, undefined]);
  });

  test("a tool's strict, examples and providerOptions reach the provider", async () => {
    const fields = { strict: true, inputExamples: [{ input: { at: "it" } }] };
    const providerOptions = { anthropic: { cacheControl: { type: "ephemeral" } } };
    const definition = tool({
      inputSchema: z.object({ at: z.string() }),
      ...fields,
      providerOptions,
      execute() {},
    });
    expect((await sent("anthropic", { tools: aiSdkTools({ look: definition }) })).body.tools).toMatchObject([
      {
        strict: true,
        input_examples: [{ at: "it" }],
        cache_control: { type: "ephemeral" },
        input_schema: { additionalProperties: false },
      },
    ]);
  });

  test("timeoutMs ends the wait for headers", async () => {
    const { formats } = await provider(() => new Promise(() => {}));
    const harness = await agent({ models: port(formats.chat), streamOptions: { timeoutMs: 1 } });
    expect((await harness.ask()).error.message).toMatch(/timed out/);
  });

  test("before_payload changes the body on the wire, also through a provider's fetch and middleware", async () => {
    const { formats, requests } = await provider(() => "<think>Hm.</think>Done.", {
      fetch: (...args) => fetch(...args),
    });
    const middleware = extractReasoningMiddleware({ tagName: "think" });
    const harness = await agent({ models: port(wrapLanguageModel({ model: formats.chat, middleware })) });
    const hook = vi.fn(({ payload }) => ({ payload: { ...payload, user: payload.messages[0].content } }));
    harness.hooks.on("before_payload", hook);
    expect((await harness.ask("Mine")).finalMessage.content).toMatchObject([
      { thinking: "Hm." },
      { text: "Done." },
    ]);
    hook.mockImplementationOnce(() => Promise.reject(new Error("No.")));
    expect((await harness.ask()).error.code).toBe("hook_failed");
    expect(requests.map(({ body }) => body.user)).toEqual(["Mine"]);
    expect(hook).toHaveBeenCalledTimes(2);
  });

  test("a missing key fails the run with the name of its variable", async () => {
    vi.stubEnv("ANTHROPIC_API_KEY", undefined);
    const { formats, requests } = await provider(undefined, { apiKey: undefined });
    const harness = await agent({ models: port(formats.anthropic) });
    harness.hooks.on("before_payload", () => {});
    expect((await harness.ask()).error.message).toMatch(/ANTHROPIC_API_KEY/);
    expect(requests).toEqual([]);
    vi.unstubAllEnvs();
  });

  test("a model of the earlier interface, with no HTTP at all, answers and is billed", async () => {
    const model = streaming(
      [{ type: "text-delta", id: "0", delta: "Hi" }, finish("stop")],
      MockLanguageModelV3,
    );
    const harness = await agent({
      models: port(model, { cost: { input: 1e6, output: 2e6, cacheRead: 5e5 } }),
    });
    const { finalMessage } = await harness.ask();
    expect(messageText(finalMessage)).toBe("Hi");
    expect(finalMessage.usage).toMatchObject({ input: 6, cacheRead: 4, output: 2, cost: { total: 12 } });
  });

  test.each([
    [
      { type: "tool-call", toolCallId: "1", toolName: "look", input: "{}", providerExecuted: true },
      /call of look that the provider runs/,
    ],
    [{ type: "file", mediaType: "image/png", data: { type: "data", data: "" } }, /a file \(image\/png\)/],
  ])("a part that no message can hold fails the run by name: %j", async (part, pattern) => {
    const tools = [look()];
    const model = streaming([part, finish("tool-calls")]);
    const harness = await agent({ models: port(model), tools, retry: {} });
    expect((await harness.ask()).error.message).toMatch(pattern);
    expect(model.doStreamCalls).toHaveLength(1);
    expect(tools[0].execute).not.toHaveBeenCalled();
  });
});
