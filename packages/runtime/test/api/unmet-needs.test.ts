import { checkAgent, subagent } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { expect, test } from "vitest";
import { z } from "zod";
import { MODEL } from "../config/support.ts";
import { obedient, tool, world } from "../support.ts";

const asks = (more) => tool("pay", () => "Paid", { approval: true, ...more });
const sleeps = (more) => tool("pay", (_, call) => call.sleep("nap", 86_400_000), { replay: "safe", ...more });
const clerk = (more) =>
  subagent({ name: "clerk", description: "Files", tools: [asks({ name: "clerk_tool" })], ...more });
const refusing = { parameters: z.looseObject({}).refine(() => false, "No") };
const adding = { parameters: z.looseObject({ cents: z.int().default(1) }) };
const ASKED = "a call that was put up for approval";
const BEGUN = "a call that has begun or is waiting";

/** What `checkAgent` says of the new options, where a call of the old tool waits. */
async function unmet(old, options, prepare) {
  const site = world();
  const { harness } = await site.open(obedient, { tools: [old] });
  await prepare?.(harness);
  await harness.prompt(`call ${old.name}`);
  const view = await site.repo.open("s", { readOnly: true });
  const found = await checkAgent(view, { models: scriptedModels([]), clock: site.clock, ...options });
  return found.map(({ reason, message }) => `${reason}: ${message}`);
}

test.each([
  [`missing: The agent has no tool pay, so ${BEGUN} would block its run.`, sleeps(), []],
  [
    "missing: The agent has no tool pay, so a call that is answered from outside would block its run.",
    tool("pay", undefined, { external: true }),
    [],
  ],
  [
    `not_safe: The tool pay is no longer replay: "safe", so ${BEGUN} would end with an unknown outcome.`,
    sleeps(),
    [sleeps({ replay: "never" })],
  ],
  [
    `invalid_arguments: The schema of pay refuses the arguments of ${ASKED}, which would end with an error. /: No`,
    asks(),
    [asks(refusing)],
  ],
  [
    `changed_arguments: The schema of pay changes the arguments of ${ASKED}, which would be asked about again.`,
    asks(),
    [asks(adding)],
  ],
  [
    `changed_arguments: The schema of pay changes the arguments of ${BEGUN}, which would end with an unknown outcome.`,
    sleeps(),
    [sleeps(adding)],
  ],
  [
    "changed_output: The subagent clerk has lost its output schema, so its call would fail.",
    clerk({ output: {} }),
    [clerk()],
  ],
  [
    "changed_output: The subagent clerk has gained an output schema, so its call would fail.",
    clerk(),
    [clerk({ output: {} })],
  ],
  [
    "missing: The agent has no subagent clerk, whose run would be blocked.",
    clerk(),
    [sleeps({ name: "clerk" })],
  ],
])("a change of tools is told with what would come of it: %s", async (told, old, tools) => {
  expect(await unmet(old, { tools })).toEqual([told]);
});

test("a model and a tool that the lane has pinned are each told once", async () => {
  const models = { ...scriptedModels([]), find: () => undefined };
  expect(await unmet(asks(), { tools: [asks()], models }, (harness) => harness.setModel(MODEL))).toEqual([
    "missing: The agent cannot reach the model scripted/model, so the run would be blocked.",
  ]);
  const pinOther = async (harness) => {
    await harness.setTools([asks(), asks({ name: "other" })]);
    await harness.setActiveTools(["pay", "other"]);
  };
  expect(await unmet(asks(), { tools: [asks()] }, pinOther)).toEqual([
    "missing: The agent has no tool other, which the lane has pinned, so it would refuse messages.",
  ]);
});
