// A cap on cost that cannot work is refused.
import { getModel } from "@mariozechner/pi-ai";
import { localModel, messageText, piModels, subagent, unwrap } from "keelson";
import { scriptedModels } from "keelson/testing";
import { expect, test } from "vitest";
import { calls, tool, world } from "../machine/support.ts";

const CAP = { maxCostUsd: 1 };
const FREE = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
const local = (more) => localModel({ baseUrl: "http://127.0.0.1:11434/v1", id: "qwen", ...more });
const REFUSED = {
  name: "InvalidInput",
  message: expect.stringMatching(/maxCostUsd.*price is not known.*`cost`/),
};
const open = (options) => world().open(piModels(), options);

const scripted = (id, cost) => ({ provider: "p", id, api: "a", contextWindow: 9000, maxTokens: 900, cost });
const [priced, unpriced] = [scripted("priced", { input: 1, output: 1 }), scripted("unpriced")];
const both = (script) => scriptedModels(script, { models: [priced, unpriced] });
const helper = subagent({ name: "helper", description: "Helps", systemPrompt: "Help", model: unpriced });

test.each([
  ["a localModel with no cost", local()],
  ["a copy of one", local({ ...local(), id: "other" })],
  ["a catalogue's model with zeros for its price", getModel("groq", "groq/compound")],
  ["a catalogue's model with a negative price", getModel("openrouter", "openrouter/auto")],
])("%s is refused under a cap, and works without", async (_, model) => {
  await expect(open({ model, limits: CAP })).rejects.toMatchObject(REFUSED);
  const { harness } = await open({
    model,
    limits: { maxCostUsd: Number.POSITIVE_INFINITY, maxTokens: 1000 },
  });
  await expect(harness.setLimits(CAP)).rejects.toMatchObject(REFUSED);
  expect((await harness.prompt({ prompt: "Go", limits: CAP })).error).toMatchObject(REFUSED);
  expect(await harness.findEntries()).toEqual([]);
});

test.each([
  ["a catalogue's price", getModel("anthropic", "claude-sonnet-4-6")],
  ["a price of your own", local({ cost: { ...FREE, output: 2 } })],
  ["a price added to a copy", { ...local(), cost: { ...local().cost, output: 2 } }],
  ["a stated price of zero", local({ cost: FREE })],
  [
    "a catalogue's zeros that you confirm",
    { ...getModel("groq", "groq/compound"), cost: { ...FREE, known: true } },
  ],
])("%s is enough for a cap", async (_, model) => {
  const { harness } = await open({ model, limits: CAP });
  expect((await harness.accept({ kind: "prompt", prompt: "Go" })).ok).toBe(true);
});

test("a cost with other names is refused", () => {
  expect(() => local({ cost: { prompt: 3, completion: 15 } })).toThrow(/needs `input` and `output`/);
});

test("a subagent's model needs a price too", async () => {
  await expect(world().open(both([]), { tools: [helper], limits: CAP })).rejects.toMatchObject(REFUSED);
  const { harness } = await world().open(both([]), { tools: [helper] });
  expect((await harness.prompt({ prompt: "Go", limits: CAP })).error).toMatchObject(REFUSED);
});

test("a lane cannot be moved to a model with no price, nor prompted on one that it has pinned", async () => {
  const w = world();
  let { harness } = await w.open(both([]), { limits: CAP });
  await expect(harness.setModel(unpriced)).rejects.toMatchObject(REFUSED);
  await (await w.open(both([]))).harness.setModel(unpriced);
  ({ harness } = await w.open(both([]), { limits: CAP }));
  for (const refused of [await harness.prompt("Go"), await harness.send("Go")])
    expect(refused.error).toMatchObject(REFUSED);
});

test("a capped run that a deploy gives a model with no price fails before its next request", async () => {
  const w = world();
  const tools = [tool("t", () => "Ran", { approval: true })];
  const first = await w.open(both([calls("t")]), { tools });
  const { approvals } = unwrap(await first.harness.prompt({ prompt: "Go", limits: CAP }));
  const { harness, models } = await w.open(both(["Done"]), { tools, model: unpriced });
  await harness.approve(approvals[0].invocationId);
  const outcome = unwrap(await harness.resume());
  expect(outcome.error).toEqual({ code: "configuration_error", message: REFUSED.message });
  expect(models.requests).toEqual([]);
});

test.each([
  { cost: 0.5 },
  { inputTokens: 5 },
  { input: 5, costUsd: 5 },
  { cost: { usd: 1 } },
  { cost: { total: "1" } },
  { input: Number.NaN },
])("spend that would count as nothing is refused: %j", async (usage) => {
  const tools = [
    tool("a", (_, call) => call.recordUsage(usage)),
    tool("b", () => ({ content: "Paid", usage })),
  ];
  const { harness, models } = await world().open([calls("a", "b"), "Done"], { tools });
  await expect(harness.recordUsage(usage)).rejects.toMatchObject({ name: "InvalidInput" });
  await harness.prompt("Go");
  const told = models.requests[1].messages.slice(2).map((result) => [result.isError, messageText(result)]);
  expect(told).toEqual([
    [true, expect.stringMatching(/^usage/)],
    [true, expect.stringMatching(/did run.*usage/)],
  ]);
});
