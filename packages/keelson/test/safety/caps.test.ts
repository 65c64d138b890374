// A cap on cost is refused for a model of pi-ai whose price nobody stated.
import { getModel } from "@mariozechner/pi-ai";
import { localModel, piModels } from "keelson";
import { expect, test } from "vitest";
import { world } from "../support.ts";

const CAP = { maxCostUsd: 1 };
const FREE = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
const local = (more) => localModel({ baseUrl: "http://127.0.0.1:11434/v1", id: "qwen", ...more });
const REFUSED = {
  name: "InvalidInput",
  message: expect.stringMatching(/maxCostUsd.*price is not known.*`cost`/),
};
const open = (options) => world().open(piModels(), options);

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
