import * as runtime from "@keelson/runtime";
import { expect, test } from "vitest";
import { NEWER_MODELS } from "../config/support.ts";

const REGISTER = "Register that, or change the lane with setModel or setActiveTools.";
const STANDS = "The first decision stands; ask the agent to try again.";

test.each([
  ["LaneBusy", ["a", "b"], 'Lane "a" is busy with operation "b". Resume or abort it, or queue with send.'],
  ["LaneMoved", ["a"], 'Lane "a" has changed since it was read. Load it anew, and then try again.'],
  ["MissingIdentities", ["a", { tools: ["x", "y"] }], `Lane "a" lacks tool x, tool y. ${REGISTER}`],
  [
    "MissingIdentities",
    ["a", { model: "p/m", tools: ["x"] }],
    `Lane "a" lacks model p/m, tool x. ${REGISTER} ${NEWER_MODELS}`,
  ],
  [
    "OperationConflict",
    ["a"],
    'Operation "a" was accepted with another request. Repeat that request, or use a new id.',
  ],
  ["SendConflict", ["a"], 'Message id "a" was used for another message. Send this one under a new id.'],
  ["ActorMismatch", ["a"], `The work on lane "a" is another actor's. Send a message of your own instead.`],
  [
    "OperationMismatch",
    ["a", "b"],
    'Operation "b" is not open on lane "a". If it has ended, getResult has its result.',
  ],
  ["NothingToResume", ["a"], 'Lane "a" has no open operation. Start one with a prompt.'],
  ["NothingToAbort", ["a"], 'Lane "a" has no open operation, so there is nothing to abort.'],
  [
    "NothingToRetry",
    ["a", "b"],
    'Run "b" is not a failed run that lane "a" still stands at. To go on from where it stands, continue without failedRun.',
  ],
  [
    "NothingToCompact",
    ["a"],
    'Lane "a" has no messages since its last compaction. Compact it after it has some.',
  ],
  ["UnknownSkill", ["a"], 'There is no skill "a". Check the name, or add it to resources.skills.'],
  [
    "UnknownTemplate",
    ["a"],
    'There is no prompt template "a". Check the name, or add it to resources.promptTemplates.',
  ],
  [
    "ApprovalNotFound",
    ["a"],
    `Call "a" is not waiting for approval. Take an id from a snapshot's approvals.`,
  ],
  ["ApprovalConflict", ["a", { decision: "expired" }], `Call "a" has expired. ${STANDS}`],
  ["ApprovalConflict", ["a", { decision: "denied" }], `Call "a" was denied already. ${STANDS}`],
  [
    "ApprovalConflict",
    ["a", { decision: "approved", args: {} }],
    `Call "a" was approved already, with edited arguments. ${STANDS}`,
  ],
  [
    "CallNotFound",
    ["a"],
    `Call "a" is not waiting for a result. Take an id from a snapshot's external waits.`,
  ],
  [
    "ResolveConflict",
    ["a"],
    'Call "a" has ended, and its first result stands. Send the agent a message instead.',
  ],
  ["SignalConflict", ["a"], 'Signal id "a" was used for another signal. Send this one under a new id.'],
  ["HookFailed", ["before_tool", new Error("No")], "The before_tool hook failed: No"],
  [
    "SendCancelled",
    ["a"],
    'Message "a" was cancelled before the model saw it. Send it again under a new id.',
  ],
  ["RunAborted", [], "The run was aborted."],
  ["ToolTimeout", ["pay", 5], "Tool pay timed out after 5 ms."],
  [
    "InvocationEnded",
    ["pay"],
    "This call to pay has ended. Finish its work before it returns, and stop when its signal fires.",
  ],
])("%s has its class's name, and names its subject and the next step: case %#", (name, args, message) => {
  // biome-ignore lint/performance/noDynamicNamespaceImportAccess: a test is not bundled.
  expect(String(new runtime[name](...args))).toBe(`${name}: ${message}`);
});

test("a failed hook is named, and its error is the cause", () => {
  const cause = new Error("No");
  const error = new runtime.HookFailed("before_tool", cause);
  expect([error.hook, error.cause]).toEqual(["before_tool", cause]);
});
