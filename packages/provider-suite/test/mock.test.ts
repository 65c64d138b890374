// The other files show that the mock accepts what the adapters send. This shows that it would refuse a fault.
import { expect, test } from "vitest";
import { png } from "../mock/png.mjs";
import { sign } from "../mock/shared.mjs";
import { serve, text } from "./support.ts";

const user = (content = "Hi") => ({ role: "user", content });
const assistant = (...content) => ({ role: "assistant", content });
const image = (width) => ({ type: "image", source: { media_type: "image/png", data: png(width, 1).data } });
const use = (id) => assistant({ type: "tool_use", id, name: "look", input: {} });
const result = (id, fields) => ({ type: "tool_result", tool_use_id: id, ...fields });
const thought = (model) => ({ type: "thinking", thinking: "Hm", signature: sign(model, "Hm") });
const called = (id) => [
  user(),
  { role: "assistant", tool_calls: [{ id, function: { name: "look", arguments: "{}" } }] },
  { role: "tool", tool_call_id: id, content: "Done" },
];
const reasoning = { type: "reasoning", id: "rs_1", summary: [], encrypted_content: sign("m", "reasoning") };
const hi = { role: "user", parts: [{ text: "Hi" }] };
const step = (fields) => [
  hi,
  { role: "model", parts: [{ functionCall: { name: "look" }, ...fields }] },
  { role: "user", parts: [{ functionResponse: { name: "look", response: {} } }] },
];

const VALID = {
  anthropic: ["/v1/messages", { model: "m", max_tokens: 2000, messages: [user()] }],
  chat: ["/v1/chat/completions", { model: "m", messages: [user()] }],
  responses: ["/v1/responses", { model: "m", store: false, input: [user()] }],
  gemini: ["/v1beta/models/gemini-3-pro:streamGenerateContent", { contents: [hi] }],
};

test.each([
  ["anthropic", "has no result", { messages: [user(), use("a"), user()] }],
  ["anthropic", "has no call", { messages: [user([result("a")])] }],
  ["anthropic", "tool_use.id", { messages: [user(), use("a|b"), user([result("a|b")])] }],
  ["anthropic", "must come first", { messages: [user(), use("a"), user([text("Hi"), result("a")])] }],
  ["anthropic", "non-whitespace", { messages: [user(), use("a"), user([result("a", { content: " " })])] }],
  [
    "anthropic",
    "must be type `text`",
    { messages: [user(), use("a"), user([result("a", { is_error: true, content: [image(1)] })])] },
  ],
  ["anthropic", "8000 pixels", { messages: [user([image(8001)])] }],
  ["anthropic", "2000 pixels", { messages: [user(Array(21).fill(image(2001)))] }],
  ["anthropic", "at most 100 images", { messages: [user(Array(101).fill(image(1)))] }],
  ["anthropic", "`signature`", { messages: [user(), assistant(thought("other"), text("Hi")), user()] }],
  ["anthropic", "final block", { messages: [user(), assistant(thought("m")), user()] }],
  ["anthropic", "budget_tokens", { thinking: { type: "enabled", budget_tokens: 2000 } }],
  ["anthropic", "top level", { tools: [{ name: "a", input_schema: { type: "object", oneOf: [] } }] }],
  ["anthropic", "context limit", { max_tokens: 10_000 }],
  ["anthropic", "disabled", { model: "claude-opus-5-5", thinking: { type: "disabled" } }],
  ["chat", "'none'", { model: "gpt-5", reasoning_effort: "none" }],
  ["chat", "40 characters", { messages: called("x".repeat(41)) }],
  ["chat", "thought_signature", { model: "gemini-3-flash", messages: called("a") }],
  ["chat", "prompt_cache_key", { prompt_cache_key: "x".repeat(65) }],
  ["chat", 'type "object"', { tools: [{ function: { name: "a", parameters: {} } }] }],
  ["chat", "maximum context length", { max_tokens: 10_000 }],
  ["responses", "following item", { input: [user(), reasoning, user()] }],
  [
    "responses",
    "could not be verified",
    { model: "other", input: [user(), reasoning, assistant(text("Hi")), user()] },
  ],
  [
    "responses",
    "required 'reasoning'",
    { input: [user(), { ...assistant(text("Hi")), id: "msg_1_after_rs_1" }, user()] },
  ],
  ["responses", "not found", { input: [{ type: "item_reference", id: "rs_1" }, user()] }],
  ["responses", "max_output_tokens", { max_output_tokens: 15 }],
  ["gemini", "missing a thought_signature", { contents: step() }],
  ["gemini", "Corrupted", { contents: step({ thoughtSignature: sign("other", "call") }) }],
  ["gemini", "thinking mode", { generationConfig: { thinkingConfig: { thinkingBudget: 0 } } }],
  ["gemini", "MINIMAL", { generationConfig: { thinkingConfig: { thinkingLevel: "minimal" } } }],
  [
    "gemini",
    "Unknown name",
    { tools: [{ functionDeclarations: [{ name: "a", parameters: { const: 1 } }] }] },
  ],
])("%s refuses with %s", async (format, reason, fault) => {
  const { url, requests } = await serve(["Fine"], { contextWindow: 10_000 });
  const [path, valid] = VALID[format];
  const post = (body) => fetch(url + path, { method: "POST", body: JSON.stringify(body) });
  expect([(await post(valid)).ok, (await post({ ...valid, ...fault })).ok]).toEqual([true, false]);
  expect(requests[1].refused).toContain(reason);
});
