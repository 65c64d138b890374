import { expect, test } from "vitest";
import { CALL, chatEnd, exchange, geminiEnd, TEXT } from "./support.ts";

const OVERFLOW = { retryable: false, overflow: true };
const REFUSED = { retryable: false, refused: true };
const FILTERED = { retryable: false, filtered: true };
const OUT_OF_QUOTA = { retryable: false, outOfQuota: true };
const FINAL = { retryable: false };
const RETRIED = { retryable: true };

test.each([
  [400, "Your input exceeds the context window of this model.", OVERFLOW],
  [400, "The input token count (9) exceeds the maximum number of tokens allowed (8).", OVERFLOW],
  [400, "input length and `max_tokens` exceed context limit: 9 + 8 > 10", OVERFLOW],
  [400, "The decoder prompt (length 9) is longer than the maximum model length of 8.", OVERFLOW],
  [400, "The input (9 tokens) is longer than the model's context length (8 tokens).", OVERFLOW],
  [400, "Range of input length should be [1, 8]", OVERFLOW],
  [400, "the request exceeds the available context size, try increasing it", OVERFLOW],
  [400, "tokens to keep from the initial prompt is greater than the context length", OVERFLOW],
  [400, "Prompt contains 9 tokens, too large for model with 8 maximum context length", OVERFLOW],
  [400, "prompt token count of 9 exceeds the limit of 8", OVERFLOW],
  [400, "invalid params, context window exceeds limit", OVERFLOW],
  [400, "prompt too long; exceeded max context length by 1 tokens", OVERFLOW],
  [422, "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8", OVERFLOW],
  [
    429,
    "Request too large for gpt-5.1 in organization o on tokens per min (TPM): rate_limit_exceeded",
    OVERFLOW,
  ],
  [413, "Request too large for model `a` on tokens per minute (TPM): rate_limit_exceeded", OVERFLOW],
  [429, "Rate limit reached for gpt-5.1 on tokens per min (TPM): Limit 8, Used 7, Requested 2", RETRIED],
  [400, "image exceeds the limit of 5 MB", REFUSED],
  [400, "Could not process image", REFUSED],
  [422, "E17", REFUSED],
  [400, "No result follows the call of authenticate or get_api_key", REFUSED],
  [422, '{"detail":[{"msg":"Extra inputs","input":"Our usage policy says: invalid API key"}]}', REFUSED],
  [500, "Jinja Exception: Conversation roles must alternate", REFUSED],
  [400, "API key not valid. INVALID_ARGUMENT", FINAL],
  [400, "a/b is not a valid model ID", FINAL],
  [409, "E17", REFUSED],
  [405, "E17", FINAL],
  [400, "Your credit balance is too low to access the API.", OUT_OF_QUOTA],
  [402, "E17", OUT_OF_QUOTA],
  [400, "The response was filtered due to the prompt triggering a content management policy.", FILTERED],
  [400, "invalid_prompt: flagged as potentially violating our usage policy", FILTERED],
  [403, "a/b requires moderation, and your input was flagged", FILTERED],
])("%i %s", async (status, body, expected) => {
  expect((await exchange("chat", { status, body })).failure).toEqual({ status, ...expected });
});

test("Google's delay is read from the body, also where a gateway quotes it", async () => {
  const own = JSON.stringify({ error: { details: [{ retryDelay: "1.5s" }] } });
  for (const body of [own, JSON.stringify({ error: { metadata: { raw: own } } })])
    expect((await exchange("chat", { status: 429, body })).failure.retryAfter).toEqual({ delayMs: 1500 });
});

test.each([
  ["chat", { error: { code: 502, message: "E17" }, ...chatEnd("error") }, { status: 502, ...RETRIED }],
  ["chat", chatEnd("error", { error: { code: "429", message: "E17" } }), { status: 429, ...RETRIED }],
  ["chat", { error: { code: 402, message: "E17" } }, { status: 402, ...OUT_OF_QUOTA }],
  ["chat", { error: { code: 400, message: "E17" } }, { status: 400, ...REFUSED }],
  ["chat", { error: "E17" }, { status: 500, ...RETRIED }],
  ["gemini", { error: { code: 503, message: "E17" } }, { status: 503, ...RETRIED }],
  ["anthropic", { type: "error", error: { type: "invalid_request_error", message: "E17" } }, REFUSED],
  ["responses", { type: "error", code: "insufficient_quota", message: "E17" }, OUT_OF_QUOTA],
  [
    "responses",
    { type: "response.failed", response: { error: { code: "server_error", message: "E17" } } },
    RETRIED,
  ],
])("%s: the event %j", async (format, event, expected) => {
  const { message, failure } = await exchange(format, { events: [event] });
  expect(failure).toEqual(expected);
  expect(message.errorMessage).toBe("E17");
});

test("an error that comes after output is no refusal", async () => {
  const after = async (error) => (await exchange("chat", { events: [{ error }], content: TEXT })).failure;
  expect(await after({ message: "E17" })).toEqual(RETRIED);
  expect(await after({ message: "E17", code: 400 })).toEqual({ status: 400, ...FINAL });
});

test.each([
  ["gemini", [geminiEnd("PROHIBITED_CONTENT")], FILTERED, "PROHIBITED_CONTENT"],
  ["gemini", [geminiEnd("MODEL_ARMOR")], FILTERED, "MODEL_ARMOR"],
  ["gemini", [geminiEnd("OTHER")], FINAL, "OTHER"],
  ["gemini", [geminiEnd("UNEXPECTED_TOOL_CALL")], RETRIED, "UNEXPECTED_TOOL_CALL"],
  ["chat", [chatEnd("stop", { native_finish_reason: "SAFETY" })], FILTERED, "SAFETY"],
  ["chat", [chatEnd("function_call_filter: MALFORMED_FUNCTION_CALL")], RETRIED, "MALFORMED"],
  ["chat", [chatEnd("content_filter"), chatEnd("stop")], FILTERED, "content_filter"],
  [
    "responses",
    [{ type: "response.refusal.delta", delta: "No." }, { type: "response.completed" }],
    FILTERED,
    "No.",
  ],
  [
    "anthropic",
    [{ delta: { stop_reason: "refusal", stop_details: { explanation: "No." } } }],
    FILTERED,
    "No.",
  ],
])("%s: %j fails a response that has a call", async (format, events, expected, reason) => {
  const { message, failure } = await exchange(format, { events, content: [CALL] });
  expect(failure).toEqual(expected);
  expect(message).toMatchObject({ stopReason: "error", errorMessage: expect.stringContaining(reason) });
});

test("what a model writes in a call's arguments is no verdict and no bill", async () => {
  const args = { finishReason: "SAFETY", blockReason: "SPII", error: { code: 500 }, usage: { cost: 9 } };
  const calling = { candidates: [{ content: { parts: [{ functionCall: { args } }] } }] };
  const { message, failure } = await exchange("gemini", {
    events: [calling, geminiEnd("STOP")],
    content: [CALL],
  });
  expect([failure, message.usage.cost.total]).toEqual([undefined, 0]);
});

test("a stream in an unknown format is passed on as it is, and needs no finish reason", async () => {
  let beats = 0;
  const { failure, received } = await exchange("other", {
    body: "raw",
    content: TEXT,
    onKeepAlive: () => beats++,
  });
  expect([failure, received, beats]).toEqual([undefined, "raw", 1]);
});
