import { describe, expect, test } from "vitest";
import { FORMATS } from "../mock/sources.mjs";
import { agent, eachSource, refusals } from "./support.ts";

/** Prose that the provider counts as this many tokens. */
const prose = (tokens) => "The tide came in at dusk, and we sailed.".repeat(tokens / 10);

const PER_MINUTE = {
  status: 429,
  code: "rate_limit_exceeded",
  message:
    "Request too large for gpt-5.1 in organization org-1 on tokens per min (TPM): Limit 7000, Requested 7100. The input or output tokens must be reduced in order to run successfully.",
};
const bad = (message, status = 400) => ({ status, message });
const TOO_LARGE = [
  ["vLLM", "chat", bad("The decoder prompt (length 7100) is longer than the maximum model length of 7000.")],
  ["SGLang", "chat", bad("The input (7100 tokens) is longer than the model's context length (7000 tokens).")],
  [
    "Together",
    "chat",
    bad("Input validation error: `inputs` tokens + `max_new_tokens` must be <= 7000.", 422),
  ],
  [
    "DashScope",
    "chat",
    bad("InternalError.Algo.InvalidParameter: Range of input length should be [1, 7000]"),
  ],
  ["a limit on tokens a minute", "chat", PER_MINUTE],
  ["a limit on tokens a minute", "responses", PER_MINUTE],
  [
    "a stream that says so",
    "responses",
    { error: { type: "context_length_exceeded", message: "Too long." } },
  ],
  ["a proxy", "anthropic", { status: 413, body: "<html>nginx</html>" }],
  ...FORMATS.map((format) => ["a server that gives no reason", format, true]),
];

eachSource((source) => {
  // The model is described with a window of 200,000, so only the refusal can tell that it has less.
  test.each(TOO_LARGE)("compacts a history that is too large for %s (%s)", async (_, format, refusal) => {
    const rules = [({ tokens }) => tokens > 7000 && refusal];
    const { ask, compactions, requests, waits } = await agent(source, format, ["Fine"], {
      provider: { rules },
    });
    for (let turn = 0; turn < 6; turn++) expect(await ask(`${prose(1500)} Question ${turn}`)).toBe("Fine");
    expect(await compactions()).toBeGreaterThan(0);
    expect(requests.at(-1).messages.at(-1).text).toContain("Question 5");
    expect(waits).toEqual([]);
  });

  describe.each(FORMATS)("%s", (format) => {
    test.each(["off", "high"])(
      "cuts the output limit to what the window has left, with thinking %s",
      async (thinkingLevel) => {
        const model = {
          contextWindow: 131_072,
          maxTokens: 32_000,
          ...(format === "anthropic" && { id: "claude-haiku-4-5" }),
        };
        const rules = [({ tokens, maxTokens = 0 }) => tokens + maxTokens > 131_072];
        const { ask, compactions, requests } = await agent(source, format, ["Fine"], {
          model,
          thinkingLevel,
          provider: { rules },
        });
        for (const tokens of [53_000, 53_000]) expect(await ask(prose(tokens))).toBe("Fine");
        expect([refusals(requests), await compactions()]).toEqual([[], 0]);
        expect(requests[1].tokens).toBeGreaterThan(106_000);
      },
    );

    test("asks again for an answer that an overestimate cut short", async () => {
      const script = [{ text: "Half", finish: "length", usage: { output: 4000 } }, "Whole"];
      const model = { contextWindow: 16_000, maxTokens: 8000 };
      const { ask, requests } = await agent(source, format, script, { model, provider: model });
      expect(await ask("-".repeat(30_000))).toBe("Whole");
      expect(requests[1].maxTokens).toBeGreaterThan(2 * requests[0].maxTokens);
    });

    test("compacts when the provider says in its own words that its window is smaller", async () => {
      const options = { model: { maxTokens: 1000 }, provider: { contextWindow: 8000 } };
      const { ask, compactions } = await agent(source, format, ["Fine"], options);
      for (let turn = 0; turn < 6; turn++) expect(await ask(prose(1500))).toBe("Fine");
      expect(await compactions()).toBeGreaterThan(0);
    });

    test("24 prompts of 2,000 Han characters need at most four summaries", async () => {
      const window = { contextWindow: 32_768 };
      const { harness, ask, requests } = await agent(source, format, ["好"], {
        model: window,
        provider: window,
      });
      for (let turn = 0; turn < 24; turn++) expect(await ask("潮水在黄昏时涨起来了".repeat(200))).toBe("好");
      const summaries = (await harness.getUsage({ limit: 100 })).filter((row) => row.source === "summary");
      expect(summaries.length).toBeGreaterThan(0);
      expect(summaries.length).toBeLessThanOrEqual(4);
      expect(refusals(requests)).toEqual([]);
    });
  });
});
