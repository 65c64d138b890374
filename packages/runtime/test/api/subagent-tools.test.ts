import { subagent } from "@keelson/runtime";
import { messageText } from "@keelson/session";
import { expect, test } from "vitest";
import { family, helper, idsIn, start, stop } from "../background.ts";
import { results } from "../machine/support.ts";
import { calls, gate, nextEvent, tool, world } from "../support.ts";

const takesText = (name, description) => ({
  type: "object",
  properties: { [name]: { type: "string", description } },
  required: [name],
});
const ask = tool("ask", () => "Allowed", { approval: true });

test("a background subagent is offered with the three tools that look after it", async () => {
  const { harness, models } = await world().open(["Done"], { tools: [helper()] });
  await harness.prompt("Go");
  const parameters = takesText("id", "The id that you were given when you started it.");
  expect(models.requests[0].tools).toEqual([
    {
      name: "helper",
      description: "Helps",
      parameters: takesText("task", "The whole task. The agent sees nothing else."),
    },
    {
      name: "list_subagents",
      description: "Lists your background subagents that are still at work.",
      parameters: { type: "object", properties: {} },
    },
    {
      name: "wait_for_subagent",
      description:
        "Waits until a background subagent has ended, and gives its report. Call it once for each that you need.",
      parameters,
    },
    {
      name: "stop_subagent",
      description: "Stops a background subagent for good. It sends no report.",
      parameters,
    },
  ]);
});

test("the parent is told what was started, what was not, what is at work and what was stopped", async () => {
  const asked = gate();
  const list = calls("list_subagents");
  const unknown = { toolCalls: [{ name: "wait_for_subagent", args: { id: "no such id" } }] };
  const replies = [
    start(" "),
    start("call ask"),
    start("More"),
    () => asked.then(() => list),
    stop,
    list,
    unknown,
  ];
  const { harness, models } = await world().open(family(replies), {
    tools: [helper([ask], { maxConcurrent: 1 })],
  });
  asked.resolve(nextEvent(harness, "run_suspend"));
  await harness.prompt("Go");
  const [id] = idsIn(models.requests.at(-1));
  const told = await results(harness);
  expect(told.map(messageText)).toEqual([
    "The task is empty. Say what the subagent is to do.",
    `Started helper in the background, with the id ${id}. Its report will come as a message, also if you have ended your turn by then. Call wait_for_subagent only if you cannot go on without it, or stop_subagent to stop it.`,
    "Nothing was started, because helper has 1 at work and may have 1 at once. Call it again after wait_for_subagent or stop_subagent, or when one has reported.",
    `helper (id ${id}), with the task "call ask": waiting (approval)`,
    "The subagent is stopped. What its tools had done is not undone.",
    "No background subagent is at work.",
    "You have no background subagent with that id. list_subagents gives the ids.",
  ]);
  expect(told[1].details).toEqual({ lane: `helper/${id}` });
});

test("a subagent that its tools end reports their results, in order", async () => {
  const tools = ["first", "second"].map((name) =>
    tool(name, () => ({ content: `From ${name}`, terminate: true })),
  );
  const { harness } = await world().open(family([start("call first second")]), {
    tools: [subagent({ name: "helper", description: "Helps", systemPrompt: "child", tools })],
  });
  await harness.prompt("Go");
  expect((await results(harness)).map(messageText)).toEqual([
    expect.stringMatching(/From first\s*From second$/),
  ]);
});
