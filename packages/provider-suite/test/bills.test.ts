import { expect, test } from "vitest";
import { FORMATS, PRICES } from "../mock/sources.mjs";
import { agent, eachSource } from "./support.ts";

const tiers = [{ inputTokensAbove: 200_000, input: 4, output: 15, cacheRead: 0.4, cacheWrite: 5 }];
const TIERED = { contextWindow: 1_000_000, cost: { ...PRICES, tiers } };
const small = { input: 1000, output: 100 };

// Costs are in millionths of a dollar. A token costs 2 in, 10 out, 0.2 from the cache and 2.5 into it.
const BILLS = [
  ...FORMATS.flatMap((format) => [
    {
      format,
      name: "cached input and reasoning",
      usage: { ...small, cacheRead: 5000, reasoning: 60 },
      tokens: { ...small, cacheRead: 5000, totalTokens: 6100 },
      cost: 4000,
    },
    {
      format,
      name: "an answer at its output limit",
      finish: "length",
      usage: small,
      tokens: small,
      cost: 3000,
    },
    { format, name: "a filtered answer", finish: "filtered", usage: small, tokens: small, cost: 3000 },
    {
      format,
      name: "input at a price tier's edge",
      model: TIERED,
      usage: { input: 200_000, output: 100 },
      cost: 401_000,
    },
    {
      format,
      name: "input that the cache takes over that edge",
      model: TIERED,
      usage: { input: 150_000, cacheRead: 100_000, output: 100 },
      cost: 641_500,
    },
  ]),
  {
    format: "anthropic",
    name: "cache writes for five minutes and for an hour",
    usage: {
      ...small,
      cacheWrite: 3000,
      raw: { cache_creation: { ephemeral_5m_input_tokens: 1000, ephemeral_1h_input_tokens: 2000 } },
    },
    tokens: { cacheWrite: 3000 },
    cost: 13_500,
  },
  ...[PRICES, { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 }].map((cost) => ({
    format: "chat",
    name: `OpenRouter's own cost, over a price of ${cost.input}`,
    model: { provider: "openrouter", id: "acme/large", cost },
    usage: { ...small, raw: { cost: 0.0123 } },
    cost: 12_300,
  })),
  {
    format: "chat",
    name: "xAI's reasoning, which it counts outside the output",
    model: { provider: "xai", id: "grok-4" },
    usage: { input: 1000, output: 5, reasoning: 900, raw: { total_tokens: 1905 } },
    tokens: { output: 905, totalTokens: 1905 },
    cost: 11_050,
  },
];

eachSource((source) => {
  test.each(BILLS)("$format bills $name", async ({ format, model, finish, usage, tokens = {}, cost }) => {
    const { run } = await agent(source, format, [{ text: "Fine", finish, usage }], { model });
    const outcome = await run("Hello");
    expect(outcome.usage).toMatchObject(tokens);
    expect(outcome.usage.cost.total * 1e6).toBeCloseTo(cost);
  });
});
