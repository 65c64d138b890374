// A cap on cost that cannot work is refused.

import { subagent } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { messageText, unwrap } from "@keelson/session";
import { expect, test } from "vitest";
import { calls, tool, world } from "../machine/support.ts";

const CAP = { maxCostUsd: 1 };
const REFUSED = {
  name: "InvalidInput",
  message: expect.stringMatching(/maxCostUsd.*price is not known.*`cost`/),
};

const scripted = (id, cost) => ({ provider: "p", id, api: "a", contextWindow: 9000, maxTokens: 900, cost });
const [priced, unpriced] = [scripted("priced", { input: 1, output: 1 }), scripted("unpriced")];
const both = (script) => scriptedModels(script, { models: [priced, unpriced] });
const helper = subagent({ name: "helper", description: "Helps", systemPrompt: "Help", model: unpriced });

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
