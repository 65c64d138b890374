import { nextResumeIdentityRequirement, operationStatus } from "@keelson/core/internal";
import { deepFreeze } from "@keelson/session";
import { expect, test } from "vitest";

const NOW = 1000;
const LANE_MODEL = { kind: "model", provider: "p", modelId: "lane" };
const CAPTURED_MODEL = { kind: "model", provider: "p", modelId: "captured" };
const NOTHING = { hasModel: () => false, hasTool: () => false };
const EVERYTHING = { hasModel: () => true, hasTool: () => true };
const tools = (...names) => ({ kind: "tools", names });

/** Only what the classifier may look at. It is frozen, so a write to it would throw. */
function operation(phase, queued = [], steeringMode = "all") {
  const capture = {
    model: { provider: "p", modelId: "captured" },
    activeToolNames: ["c", "b", "a"],
    retry: { maxDelayMs: 0 },
  };
  return deepFreeze({
    meta: { settings: { steeringMode, followUpMode: "all" } },
    state: { control: { status: "running" }, capture, turn: {}, ...phase },
    configuration: { model: { provider: "p", modelId: "lane" }, activeToolNames: ["lane-tool"] },
    inbox: queued.map((kind) => ({ kind, body: {} })),
  });
}

const planned = { status: "planned" };
const asked = { status: "awaiting_approval" };
const safe = { status: "effect_pending", replay: "safe", replays: 0 };
const batch = (calls, sequential = false) => ({
  at: "tools",
  batch: { sequential, calls: Object.entries(calls).map(([toolName, call]) => ({ toolName, ...call })) },
});
const needsAssistant = { at: "checkpoint", next: "assistant" };

const TABLE = [
  ["starting", { at: "starting" }, null],
  ["a checkpoint that needs an assistant", needsAssistant, LANE_MODEL],
  ["a checkpoint with a steer", needsAssistant, null, ["steer"]],
  ["a checkpoint with a write", needsAssistant, null, ["write"]],
  ["a checkpoint with input that is not due", needsAssistant, LANE_MODEL, ["followUp", "nextRun"]],
  [
    "a checkpoint that has had its one steer",
    { ...needsAssistant, turn: { steered: true } },
    LANE_MODEL,
    ["steer"],
    "one-at-a-time",
  ],
  ["a checkpoint that may finish", { at: "checkpoint", next: "finish" }, null],
  ["a checkpoint with a follow-up", { at: "checkpoint", next: "finish" }, null, ["followUp"]],
  ...["assistant", "summary"].flatMap((what) => [
    [`a ready ${what}`, { at: `${what}.ready` }, CAPTURED_MODEL],
    [`an orphaned ${what}`, { at: `${what}.effect_pending` }, null],
    [`a later retry of the ${what}`, { at: `${what}.retry_wait`, notBefore: NOW + 1 }, null],
    [`a due retry of the ${what}`, { at: `${what}.retry_wait`, notBefore: NOW }, CAPTURED_MODEL],
  ]),
  ["a deferred response", { at: "deferred.suspended" }, CAPTURED_MODEL],
  ["an orphaned poll", { at: "deferred.effect_pending" }, CAPTURED_MODEL],
  ["a summary to decide", { at: "summary.deciding" }, null],
  ["a navigation", { at: "navigation.ready_to_commit" }, null],
  ["planned calls", batch({ a: planned, c: planned }), tools("c", "a")],
  ["a sequential batch", batch({ a: planned, c: planned }, true), tools("a")],
  ["a call to a tool that was not offered", batch({ a: planned, z: planned }), null],
  ["a call that was cut short", batch({ a: { ...planned, refusal: "cut" } }), null],
  ["a safe replay", batch({ a: { status: "completed" }, b: safe }), tools("b")],
  ["a safe call that is out of replays", batch({ b: { ...safe, replays: 3 } }), null],
  ["an unsafe orphan beside a safe one", batch({ a: safe, b: { ...safe, replay: "never" } }), null],
  ["an outcome to place", batch({ a: { status: "outcome_ready" }, b: planned }), null],
  ["an outcome behind a replay", batch({ a: safe, b: { status: "outcome_ready" } }), tools("a")],
  ["an approved call", batch({ a: asked, b: { ...asked, approval: { decision: "approved" } } }), tools("b")],
  ["a denied call", batch({ a: { ...asked, approval: { decision: "denied" } } }), null],
  ["an expired call", batch({ a: { ...asked, expiresAt: NOW } }), null],
];

test.each(TABLE)("%s", (_, phase, requirement, ...rest) => {
  const stored = operation(phase, ...rest);
  expect(nextResumeIdentityRequirement(stored, NOW)).toStrictEqual(requirement);
  const missing = requirement?.names
    ? { tools: requirement.names }
    : { tools: [], model: `p/${requirement?.modelId}` };
  expect(operationStatus(stored, NOTHING, NOW)).toStrictEqual(
    requirement ? { status: "blocked", missing } : { status: "resumable" },
  );
  expect(operationStatus(stored, EVERYTHING, NOW)).toStrictEqual({ status: "resumable" });
  expect(operationStatus(stored, NOTHING, NOW, true)).toStrictEqual({ status: "running" });

  const aborted = operation({ ...phase, control: { status: "cancel_requested" } }, ...rest);
  expect(nextResumeIdentityRequirement(aborted, NOW)).toBeNull();
  for (const driven of [false, true])
    expect(operationStatus(aborted, NOTHING, NOW, driven)).toStrictEqual({ status: "aborting" });
});

test("the table has all 13 states", () => {
  expect(new Set(TABLE.map(([, { at }]) => at)).size).toBe(13);
});

test.each([
  ["alone", batch({ a: { ...asked, expiresAt: NOW + 1 } })],
  ["ahead of a staged result", batch({ a: asked, b: { status: "outcome_ready" } })],
  ["ahead of a sequential call", batch({ a: asked, b: planned }, true)],
])("an undecided call %s is waiting, and requires nothing", (_, phase) => {
  expect(nextResumeIdentityRequirement(operation(phase), NOW)).toBeNull();
  expect(operationStatus(operation(phase), NOTHING, NOW)).toStrictEqual({ status: "waiting" });
});

test("only the tools that are absent are named", () => {
  const registry = { ...NOTHING, hasTool: (name) => name === "b" };
  const calls = operation(batch({ a: planned, b: planned, c: planned }));
  expect(operationStatus(calls, registry, NOW).missing).toStrictEqual({ tools: ["c", "a"] });
});
