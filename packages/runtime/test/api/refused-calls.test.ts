import { unwrap } from "@keelson/session";
import { expect, test } from "vitest";
import { harnessWith, refusalOf } from "../config/support.ts";
import { calls, tool, world } from "../support.ts";

const IMAGE = { type: "image", data: "AAAA", mimeType: "image/png" };
const RUN = "kind, operationId, at, limits, timeoutMs, output, parent, actor, metadata";
const SUMMARY = "kind, operationId, customInstructions";
const resources = {
  skills: ["a", "b"].map((name) => ({ name, description: name, content: name, filePath: `${name}.md` })),
  promptTemplates: ["a", "b"].map((name) => ({ name, content: `${name} $1` })),
};
const x = 1;
const unknown = (owner, names) => `"x" is not an option of ${owner}. Use: ${names}.`;
const unnamed = (what) => `${what} must be a non-empty string.`;
const noFlag = (name) => `${name} is 1. Use one of true, false.`;
const NO_KIND =
  "A request or its options must be an object, whose kind is prompt, skill, template, continue, compaction or navigation.";
const NO_PARENT = "The parent call has ended or was aborted. Pass the `call` of a tool that is running.";

test.each([
  [NO_KIND, "accept", undefined],
  [NO_KIND, "accept", { kind: "run" }],
  [NO_KIND, "continue", false],
  [unknown("a prompt", `prompt, images, ${RUN}`), "prompt", { prompt: "Go", x }],
  [unknown("a skill", `name, instructions, ${RUN}`), "accept", { kind: "skill", x }],
  [unknown("a template", `name, args, ${RUN}`), "accept", { kind: "template", x }],
  [unknown("continue", `ifActor, ifTip, ${RUN}`), "continue", { x }],
  [unknown("a compaction", SUMMARY), "compact", { x }],
  [unknown("a navigation", `targetId, summarize, label, ${SUMMARY}`), "navigateTree", null, { x }],
  [unknown("drive", "operationId, waitForRetry, pollDeferred"), "drive", { operationId: "a", x }],
  [unknown("abort", "keepBackground"), "abort", { x }],
  [unknown("requestAbort", "operationId, keepBackground, ifActor"), "requestAbort", { x }],
  [unknown("lane", "at, profile"), "lane", "side", { x }],
  [unknown("drain", "timeoutMs"), "drain", { x }],
  [unknown("unacknowledgedResults", "skip"), "unacknowledgedResults", { x }],
  [unknown("recordUsage", "details"), "recordUsage", { input: 1 }, { x }],
  [unknown("schedule", "cron, timezone, message, actor, metadata"), "schedule", "a", { x }],
  ...["steer", "followUp", "nextRun"].map((method) => [
    unknown(method, "actor, metadata"),
    method,
    "Go",
    { x },
  ]),
  [unnamed("operationId"), "prompt", { prompt: "Go", operationId: "" }],
  [unnamed("operationId"), "drive", {}],
  [
    unknown("send", "id, whenBusy, output, notBefore, at, ifTip, clientData, limits, actor, metadata, drive"),
    "send",
    "Go",
    { x },
  ],
  [unnamed("A message's id"), "send", "Go", { id: "" }],
  [noFlag("drive"), "send", "Go", { drive: 1 }],
  ["whenBusy is drop. Use one of followUp, steer.", "send", "Go", { whenBusy: "drop" }],
  [
    "ifTip cannot hold for a message that is delivered later. Pass ifTip or notBefore.",
    "send",
    "Go",
    { ifTip: null, notBefore: 0 },
  ],
  ["The output schema must be JSON Schema, TypeBox or Zod 4.", "send", "Go", { output: "text" }],
  [unnamed("A model's provider"), "setModel", { provider: "", modelId: "a" }],
  [unnamed("A model's id"), "setModel", { provider: "a", modelId: "" }],
  [unnamed("operationId"), "requestAbort", ""],
  [unnamed("operationId"), "requestAbort", { operationId: "" }],
  [unnamed("The target, unless null,"), "navigateTree", undefined],
  [unnamed("A lane's name"), "lane", ""],
  [unnamed("at"), "lane", "side", { at: "" }],
  [unnamed("entryId"), "cancelQueued", ""],
  [unnamed("entryId"), "redact", ""],
  [unnamed("customType"), "appendCustomEntry", ""],
  [unnamed("A schedule's name"), "schedule", "", {}],
  [unnamed("A schedule's name"), "unschedule", ""],
  [noFlag("summarize"), "navigateTree", null, { summarize: 1 }],
  [noFlag("waitForRetry"), "drive", { operationId: "a", waitForRetry: 1 }],
  [noFlag("pollDeferred"), "drive", { operationId: "a", pollDeferred: 1 }],
  [noFlag("keepBackground"), "abort", { keepBackground: 1 }],
  ["customInstructions must be a string.", "compact", { customInstructions: 1 }],
  ["customInstructions must be a string.", "navigateTree", null, { customInstructions: 1 }],
  ["label must be a string.", "navigateTree", null, { label: 1 }],
  ["The name must be a string.", "setSessionName", 1],
  ["A skill's instructions must be a string.", "skill", "a", 1],
  ["A template's arguments must be an array of strings.", "promptFromTemplate", "a", "one"],
  ["A template's arguments must be an array of strings.", "promptFromTemplate", "a", ["one", 2]],
  ["The output schema must be JSON Schema, TypeBox or Zod 4.", "prompt", { prompt: "Go", output: "text" }],
  [
    "The output schema must be JSON Schema, TypeBox or Zod 4.",
    "accept",
    { kind: "continue", output: "text" },
  ],
  [
    "What follows the text must be an array of images, then a context. For options, write prompt({ prompt, operationId }).",
    "prompt",
    "Go",
    { operationId: "a" },
  ],
  ["images go with text. Put them in the message instead.", "prompt", { prompt: ["Go"], images: [IMAGE] }],
  ["The prompt is empty. Prompt with some text, an image or a message.", "prompt", " "],
  ["There is no history to continue from. Prompt with some text, an image or a message.", "continue"],
  [NO_PARENT, "prompt", { prompt: "Go", parent: { lane: "gone", invocationId: "a" } }],
  ["timeoutMs is 0. Pass a number from 1 up.", "prompt", { prompt: "Go", timeoutMs: 0 }],
  ["timeoutMs is -1. Pass a number from 0 up.", "drain", { timeoutMs: -1 }],
  ...[-1, 0.5].map((skip) => [
    `skip is ${skip}. Pass a whole number from 0 up, or leave it out.`,
    "unacknowledgedResults",
    { skip },
  ]),
  ['No tool named "pay" has a profile. Register one that does.', "lane", "side", { profile: "pay" }],
])("a call is refused, and writes nothing: %s (%s)", async (message, method, ...args) => {
  const site = world();
  const { harness } = await site.open([], { resources });
  const commits = site.commits.length;
  expect(await refusalOf(() => harness[method](...args))).toBe(`InvalidInput: ${message}`);
  expect(site.commits).toHaveLength(commits);
});

test.each([
  ["prompt", "Go"],
  ["continue"],
  ["skill", "a"],
  ["promptFromTemplate", "a"],
  ["compact"],
  ["navigateTree", null],
  ["resume"],
  ["abort"],
  ["drive", { operationId: "a" }],
  ["executeAction"],
  ["waitForIdle"],
  ["drain"],
])("%s is refused by name in a tool of the run that it would wait for", async (method, ...args) => {
  const refusals = [];
  const reenter = tool("reenter", async (_, { harness }) => {
    refusals.push(await refusalOf(() => harness[method](...args)));
  });
  const { harness } = await world().open([calls("reenter"), "Done"], { tools: [reenter] });
  await harness.prompt("Go");
  expect(refusals[0]).toBe(
    `WouldDeadlock: ${method} waits for a run, and that run waits for this hook or tool. Call it from a watch listener, or use a call that only commits: send, steer, requestAbort.`,
  );
});

test("a parent must be a running call, and not only of a running lane", async () => {
  const harness = await harnessWith({});
  unwrap(await harness.accept({ kind: "prompt", prompt: "Go" }));
  const side = await harness.lane("side");
  const parent = { lane: "main", invocationId: "a" };
  expect(await refusalOf(() => side.prompt({ prompt: "Go", parent }))).toBe(`InvalidInput: ${NO_PARENT}`);
});

const skill = { kind: "skill", name: "a", instructions: "Briefly" };
const template = { kind: "template", name: "a", args: ["one"] };
const prompt = { kind: "prompt", prompt: "Go" };
const navigation = { kind: "navigation", targetId: null };

test.each([
  [skill, { name: "b" }, "OperationConflict"],
  [skill, { instructions: "At length" }, "OperationConflict"],
  [template, { name: "b" }, "OperationConflict"],
  [template, { args: ["two"] }, "OperationConflict"],
  [{ kind: "template", name: "a" }, { args: [] }, undefined],
  [prompt, { at: null }, "OperationConflict"],
  [prompt, { actor: "ann" }, "OperationConflict"],
  [prompt, { output: { type: "object" } }, "OperationConflict"],
  [prompt, { limits: { maxTurns: 1 }, timeoutMs: 5 }, undefined],
  [navigation, { summarize: true }, "OperationConflict"],
  [navigation, { summarize: false }, undefined],
  [navigation, { customInstructions: "Briefly" }, "OperationConflict"],
])("under one id, %j and then the same with %j gives the error %s", async (first, change, error) => {
  const harness = await harnessWith({ resources });
  await harness.appendMessage("Hello");
  unwrap(await harness.accept({ ...first, operationId: "once" }));
  expect((await harness.accept({ ...first, ...change, operationId: "once" })).error?.name).toBe(error);
});

test("a message in blocks is a repeat of a send only if it says the same", async () => {
  const { harness } = await world().open(() => "Hi");
  const send = (text) => harness.send({ role: "user", content: [{ type: "text", text }] }, { id: "once" });
  await unwrap(await harness.send("Go", { id: "once" })).answer();
  expect([(await send("Go")).error?.name, (await send("Stop")).error?.name]).toEqual([
    undefined,
    "SendConflict",
  ]);
});

test("a projector that throws refuses a compaction, and fails a run that continues", async () => {
  const cause = new Error("Broken");
  const note = () => {
    throw cause;
  };
  const harness = await harnessWith({ entryProjectors: { note } });
  await harness.appendCustomEntry("note");
  expect((await harness.compact()).error).toMatchObject({
    message: "An entry projector failed (Broken). Mend it, then compact.",
    cause,
  });
  expect(unwrap(await harness.continue()).kind).toBe("failed");
});

test("a harness that is draining or closed says what to do next", async () => {
  const harness = await harnessWith({});
  expect(await harness.drain()).toEqual({ settled: true });
  expect(await refusalOf(() => harness.prompt("Go"))).toBe(
    "Closed: The harness is draining. Open operations are stored: resume them in the next process.",
  );
  await harness.close();
  expect(await refusalOf(() => harness.getLimits())).toBe(
    "Closed: The harness is closed. Open the session again, and resume what was open.",
  );
});
