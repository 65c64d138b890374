import { scriptedModels } from "@keelson/runtime/testing";
import { expect, test } from "vitest";
import { tenants } from "./support.ts";

const BUDGET = { key: "acme", per: "day", costUsd: 1000 };
/** A thousand tokens of output cost a dollar, and input is free. */
const PRICES = { model: { cost: { input: 0, output: 1000 }, maxTokens: 30_000 } };

test.each([
  ["high", 2],
  ["off", 0],
])(
  "a stream with thinking %s that is cut after 20 seconds, with no usage, costs $%i",
  async (thinkingLevel, usd) => {
    const site = await tenants();
    const cut = async () => {
      await site.clock.advance(20_000);
      return { text: "A", error: { message: "Cut" }, usage: {} };
    };
    await site.ask("a", [BUDGET], scriptedModels([cut], PRICES), { thinkingLevel });
    expect((await site.used(BUDGET)).costUsd).toBeCloseTo(usd, 1);
  },
);
