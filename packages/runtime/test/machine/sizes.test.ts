import { scriptedModels } from "@keelson/runtime/testing";
import { messageText, unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { calls, history, requestText, tool, world } from "./support.ts";

const words = (tokens) => "word".repeat(tokens);
const han = (chars) => "潮".repeat(chars);
const open = (script, model, options) => world().open(scriptedModels(script, { model }), options);
const purposes = ({ requests }) => requests.map(({ purpose }) => purpose);
const limitOf = ({ model, options }) => options.maxTokens ?? model.maxTokens;

describe("the output limit", () => {
  const model = { contextWindow: 131_072, maxTokens: 32_000 };

  test.each([{}, { maxTokens: 30_000 }])(
    "is cut only once the window has less left, with %o",
    async (streamOptions) => {
      const { harness, models } = await open(["One", "Two"], model, { streamOptions });
      for (const tokens of [70_000, 36_000])
        expect(unwrap(await harness.prompt(words(tokens))).kind).toBe("completed");
      const [first, second] = models.requests;
      expect([first.model.maxTokens, first.options.maxTokens]).toEqual([
        model.maxTokens,
        streamOptions.maxTokens,
      ]);
      expect(second.options.maxTokens).toBeGreaterThan(14_000);
      expect(second.model.maxTokens).toBe(second.options.maxTokens);
      expect(models.requests).toHaveLength(2);
    },
  );

  test("is never raised, and leaves thinking no more than is left", async () => {
    for (const streamOptions of [{}, { maxTokens: 1000 }]) {
      const { harness, models } = await open(["One"], { ...model, maxTokens: 131_072 }, { streamOptions });
      await harness.prompt(words(10_000));
      const [{ options, model: asked }] = models.requests;
      expect(options.maxTokens).toBe(streamOptions.maxTokens);
      expect(asked.maxTokens).toBeLessThan(121_072);
    }
  });

  const large = words(104_000);
  test.each([
    ["the system prompt", { systemPrompt: () => large }],
    ["the tools", { tools: [tool("look", () => "", { description: large })] }],
    ["what a transform adds", { toProviderMessages: (messages) => [large, ...messages] }],
  ])("allows for %s", async (_, options) => {
    const { harness, models } = await open(["One"], model, options);
    expect(unwrap(await harness.prompt("Go")).kind).toBe("completed");
    expect(limitOf(models.requests[0])).toBeLessThan(131_072 - 104_000);
  });

  // A ruled line takes far fewer tokens than its estimate, which here is nearly the window.
  const ruled = "-".repeat(310_000);
  const writes = (tokens, input) => (request) => {
    const output = Math.min(tokens, limitOf(request));
    const stopReason = output < tokens ? "length" : undefined;
    return { text: stopReason ? "Half" : "Whole", stopReason, usage: { input, output } };
  };

  test.each([
    ["one attempt", { retry: { maxAttempts: 1 } }],
    ["a fallback", { fallback: [{ ...scriptedModels([]).defaultModel, id: "spare" }] }],
  ])("ends no answer early because an estimate was too high, with %s", async (_, options) => {
    const { harness, models } = await open(writes(9000, 20_000), model, options);
    expect(messageText(unwrap(await harness.prompt(ruled)).finalMessage)).toBe("Whole");
    expect(models.requests.map((request) => [request.model.id, limitOf(request)])).toEqual([
      ["model", 3536],
      ["model", 32_000],
    ]);
    expect((await harness.getUsage()).map(({ usage }) => usage.output)).toEqual([3536, 9000]);
  });

  test.each([
    ["the window is full", writes(9000, 127_000), 1],
    ["no limit would do", writes(200_000, 110_000), 2],
  ])("ends an answer if %s", async (_, script, requests) => {
    const { harness, models } = await open(script, model);
    expect(unwrap(await harness.prompt(ruled)).finalMessage.stopReason).toBe("length");
    expect(models.requests).toHaveLength(requests);
  });

  test.each([
    ["a system prompt", (text) => ({ systemPrompt: text })],
    ["a transform", (text) => ({ toProviderMessages: (messages) => [text(), ...messages] })],
  ])("allows for what %s has gained since the last count", async (_, options) => {
    let notes = "None";
    const { harness, models } = await open(
      ["One", "Two"],
      { contextWindow: 8000 },
      options(() => notes),
    );
    await harness.prompt("Go");
    notes = words(1000);
    expect(unwrap(await harness.prompt("Again")).kind).toBe("completed");
    expect(purposes(models)).toEqual(["turn", "turn"]);
  });

  test("is cut for a summary too, whatever a hook asks for", async () => {
    const { harness, models } = await open(["One", "Notes"], { contextWindow: 8000, maxTokens: 8000 });
    harness.hooks.on("before_request", () => ({ streamOptions: { maxTokens: 8000 } }));
    await harness.prompt(words(3000));
    expect(unwrap(await harness.compact()).kind).toBe("completed");
    expect(purposes(models)).toEqual(["turn", "compaction"]);
    expect(limitOf(models.requests[1])).toBeLessThan(5000);
  });
});

test("24 prompts of 2,000 Han characters take at most four summaries, and no request overflows", async () => {
  const { harness, models } = await open(() => "好", { contextWindow: 32_768 });
  for (let turn = 0; turn < 24; turn++) await harness.prompt(han(2000));
  expect(purposes(models).filter((purpose) => purpose === "turn")).toHaveLength(24);
  expect(models.requests.length).toBeLessThanOrEqual(28);
});

test("the results of a batch take a quarter of the window in any script, and no character is cut in two", async () => {
  const tools = [tool("han", () => han(6000)), tool("faces", () => "😀".repeat(3000))];
  const { harness, models } = await open([calls("han", "faces"), "Done"], { contextWindow: 8000 }, { tools });
  expect(unwrap(await harness.prompt("Go")).kind).toBe("completed");
  for (const result of models.requests[1].messages.slice(2).map(messageText)) {
    expect(result).toMatch(/^(潮{480,500}|(😀){240,250})\n\[… the middle.*\n\1$/u);
  }
});

test.each([
  ["text", words(1500)],
  ["a function", () => words(1500)],
])(
  "a system prompt that is %s counts with the tools towards the threshold, without usage",
  async (_, systemPrompt) => {
    const tools = [tool("look", () => "", { description: words(1500) })];
    const script = () => ({ text: "Fine", usage: {} });
    const { harness, models } = await open(script, { contextWindow: 8000 }, { systemPrompt, tools });
    for (let turn = 0; turn < 2; turn++) await harness.prompt(words(1600));
    expect(purposes(models)).toEqual(["turn", "compaction", "turn"]);
  },
);

test("a model that counts twice the estimate gets requests and summaries that fit", async () => {
  const counts = [];
  const script = (request) => {
    const input = Math.ceil(requestText(request).length / 2);
    counts.push(input + limitOf(request));
    return { text: "Fine", usage: { input, output: 1 } };
  };
  const { harness } = await open(script, { contextWindow: 16_000, maxTokens: 4000 });
  for (let turn = 0; turn < 5; turn++) await harness.prompt(words(1000));
  await harness.prompt(words(1900));
  expect(await history(harness)).toContain("compaction");
  expect(Math.max(...counts)).toBeLessThanOrEqual(16_000);
  // By the estimate alone, two of the earlier prompts would have seemed to fit beside the last.
  const [{ retainedTail }] = await harness.findEntries({ type: "compaction" });
  expect(retainedTail.filter(({ role }) => role === "user")).toHaveLength(1);
});

test("what another model reports does not make the context seem smaller", async () => {
  const { harness, models } = await open([{ text: "One", usage: { input: 10 } }, "Notes", "Two"], {});
  await harness.prompt(words(3500));
  await harness.setModel({ ...models.defaultModel, id: "small", contextWindow: 8000 });
  await harness.prompt(words(3000));
  expect(purposes(models)).toEqual(["turn", "compaction", "turn"]);
});

test("a jump in usage that no tokenizer explains does not shorten later results", async () => {
  const script = [
    { text: "One", usage: { input: 10, output: 1 } },
    { ...calls("read"), usage: { input: 5000, output: 1 } },
    "Done",
  ];
  const tools = [tool("read", () => words(7000))];
  const { harness, models } = await open(script, { contextWindow: 32_000 }, { tools });
  for (const prompt of ["Go", words(300)]) await harness.prompt(prompt);
  expect(messageText(models.requests[2].messages.at(-1))).toBe(words(7000));
});

test("usage that a script has stated does not make the next process's scripted model refuse the output limit", async () => {
  const w = world();
  const model = { contextWindow: 2000 };
  const first = await w.open(scriptedModels([{ text: "One", usage: { input: 1, output: 1 } }], { model }));
  await first.harness.prompt(words(500));
  await w.close();
  const { harness, models } = await w.open(scriptedModels(["Two"], { model }));
  expect(unwrap(await harness.prompt("Again")).kind).toBe("completed");
  expect(purposes(models)).toEqual(["turn"]);
});
