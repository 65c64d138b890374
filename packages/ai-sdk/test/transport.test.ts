// What stands between a provider object and the network: its own `fetch`, middleware, a registry or the gateway.
import { request as httpRequest } from "node:http";
import { Readable } from "node:stream";
import { createGateway, createProviderRegistry, simulateStreamingMiddleware, wrapLanguageModel } from "ai";
import { messageText } from "keelson";
import { describe, expect, test, vi } from "vitest";
import { OLD_NODE } from "../../../scripts/old-node.mjs";
import { FORMATS } from "../../provider-suite/mock/sources.mjs";
import { agent, KEY, port, provider } from "./support.ts";

// Taken before Keelson wraps it, so it is as far out of sight as another copy of undici.
const plainFetch = globalThis.fetch;
const overHttp = (url, { method, headers, body }) =>
  new Promise((resolve) =>
    httpRequest(url, { method, headers }, (response) =>
      resolve(new Response(Readable.toWeb(response), { status: response.statusCode })),
    ).end(body),
  );
const hidden = (model, middleware = {}) => wrapLanguageModel({ model, middleware });
const bare = (model) => model;
const COST = { input: 2, output: 10 };

/** What the port makes of one request. */
async function respond(model, options = {}) {
  const models = port(model, { cost: COST });
  const stream = vi.spyOn(models, "stream");
  await (await agent({ models, ...options })).ask();
  return stream.mock.results[0].value;
}

describe.skipIf(OLD_NODE)("a provider with a fetch of its own", () => {
  test("has its requests repaired and shown to before_payload, and gets its headers as the SDK gives them", async () => {
    const fetch = (url, init) => plainFetch(url, { ...init, headers: { ...init.headers, "x-team": "a" } });
    const { anthropic, requests } = await provider(undefined, { fetch });
    const models = port(anthropic("claude-haiku-4-5"), { maxTokens: 8000 });
    const harness = await agent({ models, thinkingLevel: "high" });
    harness.hooks.on("before_payload", ({ payload }) => ({ payload: { ...payload, system: "Mine" } }));
    await harness.ask();
    expect(requests).toMatchObject([
      { system: "Mine", maxTokens: 8000, headers: { "x-team": "a", "x-api-key": KEY } },
    ]);
  });

  test("sends nothing that before_payload could not see, if middleware hides it", async () => {
    const { formats, requests } = await provider(undefined, { fetch: plainFetch });
    const harness = await agent({ models: port(hidden(formats.anthropic)) });
    harness.hooks.on("before_payload", () => {});
    expect((await harness.ask()).error.message).toMatch(/Nothing was sent.*globalThis\.fetch/);
    expect(requests).toEqual([]);
  });

  describe.each([
    ["in sight", bare],
    ["under middleware", hidden],
  ])("%s", (_, wrap) => {
    const filtered = { retryable: false, filtered: true };
    test.each([
      ["Done.", undefined],
      [
        { status: 429, headers: { "retry-after": "7" } },
        { status: 429, retryable: true, retryAfter: { delayMs: 7000 } },
      ],
      [{ status: 400 }, { status: 400, retryable: false, refused: true }],
      [
        { status: 401, message: `Bad key ${KEY}` },
        { status: 401, retryable: false },
      ],
      [{ text: "Half", cut: "end" }, { retryable: true }],
      [{ text: "Half", cut: "reset" }, { retryable: true }],
      [{ text: "Half", toolCalls: [{ name: "look" }], finish: "filtered" }, filtered],
      [{ refusal: "No." }, filtered, ["chat", "responses"]],
      [{ events: [{ promptFeedback: { blockReason: "OTHER" } }] }, filtered, ["gemini"]],
    ])("has %j judged as any other's", async (reply, expected, names = FORMATS) => {
      const { formats } = await provider(() => reply, { fetch: plainFetch });
      for (const name of names) {
        const { failure, message } = await respond(wrap(formats[name]));
        expect(failure, name).toEqual(expected);
        expect(JSON.stringify(message)).not.toContain(KEY);
      }
    });

    test("is billed what the response states, and held to timeoutMs", async () => {
      const replies = [{ text: "Hi", usage: { raw: { cost: 0.25 } } }, new Promise(() => {})];
      const { formats } = await provider((_, index) => replies[index], { fetch: plainFetch });
      expect((await respond(wrap(formats.chat))).message.usage.cost.total).toBe(0.25);
      expect(await respond(wrap(formats.chat), { streamOptions: { timeoutMs: 1 } })).toMatchObject({
        message: { errorMessage: expect.stringContaining("timed out") },
        failure: { retryable: true },
      });
    });

    test.each([plainFetch, overHttp])("has a key that it adds by itself redacted: %#", async (send) => {
      const fetch = (url, init) => send(url, { ...init, headers: { ...init.headers, "x-token": "sesame" } });
      const { formats } = await provider(() => ({ status: 400, message: "No sesame here" }), { fetch });
      expect((await respond(wrap(formats.chat))).message.errorMessage).toBe("400 No [redacted] here");
    });

    test("does not show a key that cannot be a header", async () => {
      const { formats } = await provider(undefined, { fetch: plainFetch, apiKey: "open\nsesame" });
      const { errorMessage } = (await respond(wrap(formats.chat))).message;
      expect(errorMessage).toContain("[redacted] is an invalid header value");
    });
  });

  test("has the server's text left out if its key was never seen", async () => {
    const fetch = async () => Response.json({ error: { message: `Bad key ${KEY}` } }, { status: 401 });
    const { formats } = await provider(undefined, { fetch });
    const { errorMessage } = (await respond(hidden(formats.chat))).message;
    expect(errorMessage).toMatch(/status 401\. Its text is left out/);
    expect(errorMessage).not.toContain(KEY);
  });
});

describe.skipIf(OLD_NODE)("middleware", () => {
  test("may make a stream of an answer that came in one piece", async () => {
    const choices = [{ index: 0, message: { role: "assistant", content: "Whole" }, finish_reason: "stop" }];
    const usage = { prompt_tokens: 5, completion_tokens: 1 };
    const { formats } = await provider(() => ({ body: { id: "1", choices, usage } }));
    const { failure, message } = await respond(hidden(formats.chat, simulateStreamingMiddleware()));
    expect([failure, messageText(message), message.usage.totalTokens]).toEqual([undefined, "Whole", 6]);
  });

  test("may make a request of its own after the model's", async () => {
    const { formats, url } = await provider(() => ({ refusal: "No." }));
    const wrapStream = ({ doStream }) => doStream().finally(() => fetch(`${url}/log`));
    expect((await respond(hidden(formats.chat, { wrapStream }))).failure.filtered).toBe(true);
  });

  test("of a registry keeps each tenant's key and answer apart", async () => {
    const echo = ({ headers }) => ({ status: 401, message: `${headers["x-api-key"]} ${headers["x-name"]}` });
    const errors = ["a", "b"].map(async (name) => {
      const { anthropic } = await provider(echo, { apiKey: `${name}-key`, headers: { "x-name": name } });
      const registry = createProviderRegistry({ anthropic }, { languageModelMiddleware: {} });
      return (await respond(registry.languageModel("anthropic:claude-sonnet-4-6"))).message.errorMessage;
    });
    expect(await Promise.all(errors)).toEqual(
      ["a", "b"].map((name) => `401 [redacted] ${name} (Check the API key for anthropic.)`),
    );
  });
});

test.skipIf(OLD_NODE)("the gateway's answer costs what the gateway says", async () => {
  const usage = { inputTokens: { total: 10 }, outputTokens: { total: 2 } };
  const events = [
    { type: "text-delta", id: "0", delta: "Hi" },
    {
      type: "finish",
      finishReason: { unified: "stop" },
      usage,
      providerMetadata: { gateway: { cost: "0.5" } },
    },
  ];
  const fetch = async () =>
    new Response(events.map((event) => `data: ${JSON.stringify(event)}\n\n`).join(""));
  const gateway = createGateway({ baseURL: "http://127.0.0.1:1", apiKey: KEY, fetch });
  const { failure, message } = await respond(gateway("anthropic/claude-sonnet-4.6"));
  expect([failure, messageText(message), message.usage.cost.total]).toEqual([undefined, "Hi", 0.5]);
});
