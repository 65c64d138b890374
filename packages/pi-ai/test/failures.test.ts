import { localModel } from "@keelson/pi-ai";
import { describe, expect, test } from "vitest";
import { answer, ask, FORMATS, serve, serveRaw, user } from "./support.ts";

const refusal = (status, message, extra) => ({ status, body: { error: { message, ...extra } } });

describe.each(FORMATS)("%s", (format) => {
  test.each([
    [408, "slow", { retryable: true }],
    [429, "Too many tokens per minute", { retryable: true }],
    [429, "You exceeded your current quota", { retryable: false, outOfQuota: true }],
    [429, "You exceeded your current quota. RESOURCE_EXHAUSTED", { retryable: true }],
    [500, "prompt is too long", { retryable: true }],
    [503, "invalid_request_error", { retryable: true }],
    [529, "Overloaded", { retryable: true }],
    [400, "max_tokens: 500 is overloaded, timed out", { retryable: false, refused: true }],
    [401, "too many tokens", { retryable: false }],
    [404, "no such model", { retryable: false }],
    [400, "prompt is too long: 9 tokens > 8", { retryable: false, overflow: true }],
    [413, "no", { retryable: false, refused: true }],
  ])("%i %s is one request, and %j", async (status, text, expected) => {
    const { message, failure, requests } = await answer(format, refusal(status, text));
    expect(failure).toEqual({ status, ...expected });
    expect(message).toMatchObject({ stopReason: "error", errorMessage: expect.stringContaining(text) });
    expect(requests).toHaveLength(1);
  });

  test("what the SDK leaves out of its message still counts", async () => {
    const spent = await answer(format, refusal(429, "No.", { code: "insufficient_quota" }));
    expect(spent.failure).toEqual({ status: 429, retryable: false, outOfQuota: true });
    const plain = await answer(format, { status: 400, body: { detail: "Unknown field" } });
    expect(plain.failure).toEqual({ status: 400, retryable: false, refused: true });
    expect(plain.message.errorMessage).toContain("Unknown field");
    expect((await answer(format, { status: 400 })).failure).toEqual({
      status: 400,
      retryable: false,
      refused: true,
    });
  });

  test.each([
    [{ "retry-after": "30" }, { delayMs: 30_000 }],
    [{ "retry-after": "0.5" }, { delayMs: 500 }],
    [{ "retry-after": "2", "retry-after-ms": "1500" }, { delayMs: 1500 }],
    [{ "retry-after": "Wed, 21 Oct 2037 07:28:00 GMT" }, { at: Date.UTC(2037, 9, 21, 7, 28) }],
    [{ "retry-after": "Wed Oct 21 07:28:00 2037" }, { at: Date.UTC(2037, 9, 21, 7, 28) }],
    [{ "retry-after": "-1" }, undefined],
    [{ "retry-after": "soon" }, undefined],
  ])("%j is %j", async (headers, retryAfter) => {
    const { failure } = await answer(format, { status: 429, headers });
    expect(failure).toEqual({ status: 429, retryable: true, retryAfter });
  });

  test("concurrent requests each get their own Retry-After", async () => {
    const server = await serve(({ messages }) => ({
      status: 429,
      headers: { "retry-after": messages[0].text },
    }));
    const seconds = Array.from({ length: 20 }, (_, index) => index);
    const all = await Promise.all(
      seconds.map((n) => ask(server.model(format), { messages: [user(`${n}`)] })),
    );
    expect(all.map(({ failure }) => failure.retryAfter.delayMs / 1000)).toEqual(seconds);
  });

  test("images over a provider's size limit are an overflow", async () => {
    const image = { type: "image", mimeType: "image/png", data: "A".repeat(500_000) };
    const script = ({ bytes }) => (bytes > 1e6 ? { status: 413, body: "<h1>Too large</h1>" } : "ok");
    const { failure } = await answer(format, script, { messages: [user([image, image, image])] });
    expect(failure).toEqual({ status: 413, retryable: false, overflow: true });
  });

  test.each([
    ["the finish reason says so", { finish: "model_context_window_exceeded" }],
    ["a full window leaves no room", { finish: "length", usage: { input: 200_000 } }],
  ])("it is an overflow when %s", async (_, reply) => {
    expect((await answer(format, reply)).failure).toEqual({ retryable: false, overflow: true });
  });

  test.each(["end", "reset"])("a stream cut by %s is retryable, and keeps what came", async (cut) => {
    const text = 'It says "finish_reason":"stop"';
    const { message, failure } = await answer(format, {
      text,
      toolCalls: [{ id: "a", name: "write", arguments: '{"path":"notes/a' }],
      cut,
    });
    expect(failure).toEqual({ retryable: true });
    expect(message.stopReason).toBe("error");
    expect(message.content).toStrictEqual([
      { type: "text", text },
      { type: "toolCall", id: "a", name: "write", arguments: {}, partialArguments: '{"path":"notes/a' },
    ]);
  });

  test.each(["", "<html>Sign in to the Wi-Fi</html>", { ok: true }])(
    "a 200 of %j is retryable",
    async (body) => {
      const { message, failure } = await answer(format, { body });
      expect(failure).toEqual({ retryable: true });
      expect(message).toMatchObject({
        stopReason: "error",
        errorMessage: expect.stringContaining("base URL"),
      });
    },
  );

  test.each([
    [{ error: { type: "overloaded_error", message: "Overloaded" } }, true, "Overloaded"],
    [{ error: { type: "invalid_request_error", message: "Against the content policy" } }, false, "policy"],
    [{ finish: "refusal" }, false, "refusal"],
    [{ finish: "content_filter" }, false, "content_filter"],
    [{ finish: "network_error" }, true, "network_error"],
  ])("after some text, %j has retryable %s", async (reply, retryable, text) => {
    const { message, failure } = await answer(format, { text: "So", ...reply });
    expect(failure).toEqual(retryable ? { retryable } : { retryable, filtered: true });
    expect(message.errorMessage).toContain(text);
  });

  test("a refused connection is retryable, and its text has the cause without the address", async () => {
    const server = await serve("unused");
    await server.close();
    const { message, failure } = await ask(server.model(format));
    expect(failure).toEqual({ retryable: true, unreachable: true });
    expect(message.errorMessage).toBe("The connection to the provider failed (ECONNREFUSED).");
  });

  test("a server that is slow to answer was reached, and may bill the request", async () => {
    const server = await serve(({ closed }) => closed.then(() => "late"));
    const { failure } = await ask(server.model(format), { options: { timeoutMs: 20 } });
    expect(failure).toEqual({ retryable: true });
  });

  test.each([
    [{ type: "overloaded_error", message: "Overloaded" }, 503],
    [{ type: "rate_limit_error", message: "Rate limit reached" }, 429],
    [{ type: "api_error", message: "Internal server error" }, 500],
    [{ type: "server_error", message: "The server had an error while processing your request." }, 500],
    [{ type: "api_error", message: "Something broke" }, undefined],
  ])("before any text, the event %j stands for the status %s", async (error, status) => {
    expect((await answer(format, { error })).failure).toEqual({ status, retryable: true });
  });

  test.each([
    [401, "Check the API key for scripted-"],
    [403, "Check the API key for scripted-"],
    [405, "base URL"],
    [501, "base URL"],
  ])("a bare %i says what to check", async (status, advice) => {
    expect((await answer(format, refusal(status, "No."))).message.errorMessage).toContain(advice);
  });
});

test("an unknown api is a failure that is not retried", async () => {
  const { message, failure } = await ask(localModel({ baseUrl: await serveRaw(), id: "a", api: "smoke" }));
  expect(failure).toEqual({ retryable: false });
  expect(message.errorMessage).toContain("smoke");
});

describe.each([
  ["openai-responses", { type: "response.created", response: { id: "r" } }],
  ["google-generative-ai", { candidates: [{ content: { parts: [{ text: "So" }] } }] }],
  [
    "mistral-conversations",
    { id: "r", model: "a", choices: [{ index: 0, delta: { content: "So" }, finish_reason: null }] },
  ],
])("%s", (api, firstEvent) => {
  test("a 503 is one request, with its Retry-After", async () => {
    let count = 0;
    const baseUrl = await serveRaw((response) => {
      count++;
      response.writeHead(503, { "retry-after": "7", "content-type": "application/json" }).end("{}");
    });
    const { failure } = await ask(localModel({ baseUrl, id: "a", api }));
    expect([count, failure]).toEqual([1, { status: 503, retryable: true, retryAfter: { delayMs: 7000 } }]);
  });

  test("a cut stream is retryable", async () => {
    const { message, failure } = await ask(
      localModel({ baseUrl: await serveEvents([firstEvent]), id: "a", api }),
    );
    expect(failure).toEqual({ retryable: true });
    expect(message.errorMessage).toBe("The stream ended before the response was finished.");
  });
});

test("the Responses format's output limit is `length`", async () => {
  const baseUrl = await serveEvents([
    {
      type: "response.output_item.added",
      item: { type: "function_call", call_id: "a", id: "b", name: "write" },
    },
    { type: "response.function_call_arguments.delta", delta: '{"path":"a' },
    { type: "response.incomplete", response: { incomplete_details: { reason: "max_output_tokens" } } },
  ]);
  const { message } = await ask(localModel({ baseUrl, id: "a", api: "openai-responses" }));
  expect(message).toMatchObject({ stopReason: "length", content: [{ partialArguments: '{"path":"a' }] });
});

test.each([5, 500])("the Responses format may end a call with more than its %i deltas had", async (count) => {
  const input = { text: "a".repeat(1000) };
  const text = JSON.stringify(input);
  const item = { type: "function_call", call_id: "a", id: "b", name: "write" };
  const baseUrl = await serveEvents([
    { type: "response.output_item.added", item },
    ...[...text.slice(0, count)].map((delta) => ({ type: "response.function_call_arguments.delta", delta })),
    { type: "response.function_call_arguments.done", arguments: text },
    { type: "response.output_item.done", item: { ...item, arguments: text } },
    { type: "response.completed", response: { status: "completed" } },
  ]);
  const { message } = await ask(localModel({ baseUrl, id: "a", api: "openai-responses" }));
  expect([message.stopReason, message.content[0].arguments]).toEqual(["toolUse", input]);
});

function serveEvents(events) {
  const body = events.map((event) => `data: ${JSON.stringify(event)}\n\n`).join("");
  return serveRaw((response) => response.writeHead(200, { "content-type": "text/event-stream" }).end(body));
}
