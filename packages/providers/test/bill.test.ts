import { expect, test } from "vitest";
import { chatEnd, exchange, TEXT } from "./support.ts";

// A dollar for each input token keeps the sums plain.
const cost = { input: 1e6, output: 10e6 };
const TOKENS = { prompt_tokens: 100, completion_tokens: 10 };

async function billed(usage, model, fields) {
  const events = [chatEnd("stop"), { choices: [], usage: { ...TOKENS, ...usage }, ...fields }];
  return (await exchange("chat", { events, content: TEXT, model: { cost, ...model } })).message.usage;
}

test.each([
  [
    "cached tokens with no price of their own",
    { prompt_tokens_details: { cached_tokens: 40, cache_write_tokens: 10 } },
    200,
  ],
  [
    "reasoning inside the output",
    { total_tokens: 110, completion_tokens_details: { reasoning_tokens: 6 } },
    200,
  ],
  ["reasoning that only the total shows", { total_tokens: 116 }, 260],
  ["reasoning that is more than the output", { completion_tokens_details: { reasoning_tokens: 20 } }, 400],
  ["a total that counts cached tokens twice", { total_tokens: 150, cached_tokens: 40 }, 200],
  ["a stated cost", { cost: 50 }, 50],
  ["a stated cost of nothing", { cost: 0 }, 0],
  [
    "a fee and the cost to the user's own key",
    { cost: 5, is_byok: true, cost_details: { upstream_inference_cost: 45 } },
    50,
  ],
  ["a fee alone", { cost: 5, is_byok: true }, 200],
  ["xAI's ticks", { cost_in_usd_ticks: 5e11 }, 50],
  ["a cost that is no amount", { cost: "much" }, 200],
])("%s", async (_, usage, expected) => {
  const { total, ...parts } = (await billed(usage)).cost;
  expect([total, Object.values(parts).reduce((sum, part) => sum + part)]).toEqual([expected, expected]);
});

test("the highest tier that the whole prompt passes prices all of the request", async () => {
  const tiers = [50, 100, 99].map((above) => ({
    inputTokensAbove: above,
    input: above * 1e6,
    output: 0,
    cacheRead: 0,
  }));
  expect((await billed({ cached_tokens: 90 }, { cost: { ...cost, tiers } })).cost.total).toBe(990);
});

test.each([
  ["openai", "flex", 100],
  ["openai", "priority", 400],
  ["groq", "flex", 200],
])("%s's service tier %s", async (provider, service_tier, expected) => {
  expect((await billed({}, { provider }, { service_tier })).cost.total).toBe(expected);
});

test("a response that fails is billed for what its start and its end say", async () => {
  const usage = {
    input_tokens: 1,
    cache_creation_input_tokens: 12,
    cache_creation: { ephemeral_1h_input_tokens: 8 },
  };
  const events = [
    { message: { usage } },
    { delta: { stop_reason: "refusal" }, usage: { input_tokens: null, output_tokens: 2 } },
  ];
  const { message } = await exchange("anthropic", { events, model: { cost } });
  expect(message).toMatchObject({
    stopReason: "error",
    usage: { totalTokens: 15, cost: { input: 1, output: 20, cacheWrite: 4 * 1.25 + 8 * 2, total: 42 } },
  });
});
