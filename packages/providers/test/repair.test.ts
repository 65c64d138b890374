import { expect, test } from "vitest";
import { CALL, chatEnd, exchange } from "./support.ts";

const sentAs = async (format, sends, fields) => (await exchange(format, { sends, ...fields })).sent;

test.each([
  ["gemini-2.5-flash", { thinkingBudget: 0 }],
  ["gemini-2.5-pro", { thinkingBudget: 128 }],
  ["gemini-pro-latest", { thinkingLevel: "LOW" }],
  ["gemini-3.1-flash-lite-image", { thinkingLevel: "MINIMAL" }],
  ["gemini-4-argon", { thinkingLevel: "LOW" }],
])("no thinking on %s is %j", async (id, expected) => {
  const sends = { generationConfig: { thinkingConfig: { thinkingBudget: 0 } } };
  expect((await sentAs("gemini", sends, { model: { id } })).generationConfig.thinkingConfig).toEqual(
    expected,
  );
});

test.each([
  ["google/gemini-2.5-pro", "low"],
  ["google/gemini-2.5-flash", "none"],
])("no effort on %s in the chat format is %s", async (id, effort) => {
  expect(await sentAs("chat", { reasoning: { effort: "none" } }, { model: { id } })).toEqual({
    reasoning: { effort },
  });
});

test.each([
  [8192, 2048, { type: "enabled", budget_tokens: 2048 }],
  [1500, 476, { type: "enabled", budget_tokens: 1024 }],
  [4096, 4096, { type: "enabled", budget_tokens: 2048 }],
  [16, 1024, { type: "disabled" }],
])(
  "under an output limit of %i, a thinking budget of %i is %j",
  async (max_tokens, budget_tokens, expected) => {
    const sends = { max_tokens, thinking: { type: "enabled", budget_tokens } };
    expect((await sentAs("anthropic", sends, { thinkingLevel: "low" })).thinking).toEqual(expected);
  },
);

test("the Responses format gets the least output limit that it takes", async () => {
  const sent = await sentAs("responses", { max_output_tokens: 5 }, { options: { maxTokens: 5 } });
  expect(sent.max_output_tokens).toBe(16);
});

test.each([
  ["devstral-small", ["tool", "assistant", "user"]],
  ["qwen3", ["tool", "user"]],
])("%s gets a result and a user message as %j", async (id, roles) => {
  const messages = [{ role: "toolResult", content: [] }, { role: "user" }];
  const sent = await sentAs(
    "chat",
    { messages: [{ role: "tool" }, { role: "user" }] },
    { model: { id }, messages },
  );
  expect(sent.messages.map(({ role }) => role)).toEqual(roles);
});

test("a signature in the chat format goes back with its call, whatever the model's name", async () => {
  const extra_content = { google: { thought_signature: "c2ln" } };
  const events = [
    chatEnd(null, { delta: { tool_calls: [{ index: 0, id: "a", function: { name: "write" } }] } }),
    chatEnd("tool_calls", {
      delta: { tool_calls: [{ index: 0, function: { arguments: "{}" }, extra_content }] },
    }),
  ];
  const { message } = await exchange("chat", { events, content: [CALL, { ...CALL, id: "b" }] });
  const sends = { messages: [{ role: "assistant", tool_calls: [{ id: "a" }, { id: "b" }] }] };
  const sent = await sentAs("chat", sends, { messages: [message] });
  expect(sent.messages[0].tool_calls).toEqual([{ id: "a", extra_content }, { id: "b" }]);
});

test.each([
  ["magistral-medium", {}],
  ["deepseek-v4", { reasoning_content: "Hm" }],
])("%s gets its past reasoning as %j", async (id, expected) => {
  const sent = await sentAs("chat", { messages: [{ reasoning_content: "Hm" }] }, { model: { id } });
  expect(sent.messages).toEqual([expected]);
});
