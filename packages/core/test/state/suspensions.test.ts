import {
  callSuspension,
  HAS_EVERYTHING,
  operationStatus,
  RESUME,
  suspensionOf,
} from "@keelson/core/internal";
import { expect, test } from "vitest";
import {
  ABORTED,
  ARGS,
  AT,
  asked,
  asleep,
  childAt,
  delegating,
  family,
  HANDLE,
  NOW,
  planned,
  polling,
  ready,
  retrying,
  started,
  stoppedFor,
  tools,
} from "./states.ts";

const why = (operation, permissions = {}, registry = HAS_EVERYTHING) =>
  suspensionOf(operation, registry, NOW, { ...RESUME, ...permissions });
const status = (operation, registry = HAS_EVERYTHING) => operationStatus(operation, registry, NOW);

const LACKS_MODEL = { ...HAS_EVERYTHING, hasModel: () => false };
const NO_MODEL = { reason: "missing_identities", missing: { tools: [], model: "p/m" } };
const DEFERRED = { reason: "deferred", handle: HANDLE };
const approval = (invocationId) => ({
  reason: "approval",
  approvals: [{ invocationId, toolName: "pay", args: ARGS }],
});
const retry = (nextAttemptAt) => ({ reason: "retry", attempt: 2, nextAttemptAt });
const retryIn = (waitMs, fields = {}) => retrying({ notBefore: NOW + waitMs, ...fields });
const nap = (until) => ({ kind: "sleep", invocationId: "a", name: "nap", until });

test.each([
  ["never", 0, undefined],
  ["never", 1, retry(1001)],
  ["short", 500, undefined],
  ["short", 501, retry(1501)],
  ["always", 1e12, undefined],
])("where a short wait is 500 ms, a drive that sleeps %s meets one of %i", (retryWait, waitMs, expected) => {
  expect(why(family(retryIn(waitMs)), { retryWait })).toStrictEqual(expected);
});

test("in an outage, no wait after the last of maxAttempts is short", () => {
  expect(why(family(retryIn(1, { attempt: 3, giveUpAt: 9000 })))).toBeUndefined();
  expect(why(family(retryIn(1, { attempt: 4 })))).toBeUndefined();
  expect(why(family(retryIn(1, { attempt: 4, giveUpAt: 9000 })))).toEqual({
    ...retry(1001),
    attempt: 4,
    giveUpAt: 9000,
  });
});

test("no drive sleeps for a quota, and its run is waiting until it may ask again", () => {
  const quota = { key: "team", until: 9000 };
  const held = family(retryIn(1, { quota }));
  expect(why(held, { retryWait: "always" })).toEqual({
    reason: "waiting",
    waits: [{ kind: "quota", ...quota }],
  });
  expect([status(held), status(family(retryIn(501)))]).toEqual([
    { status: "waiting" },
    { status: "resumable" },
  ]);
  expect(why(family(retryIn(0, { quota })))).toBeUndefined();
});

test("a deferred response stops only a drive that may not poll", () => {
  expect(why(family(polling()))).toBeUndefined();
  expect(why(family(polling()), { pollDeferred: false })).toEqual(DEFERRED);
  expect(why(family(AT.checkpoint), { pollDeferred: false })).toBeUndefined();
});

test("nothing holds a run that was aborted, or whose time is up", () => {
  const phase = tools({ a: asked });
  expect(why(family(phase, undefined, { timeoutMs: 901 }))).toEqual(approval("a"));
  expect(why(family(phase, undefined, { timeoutMs: 900 }))).toBeUndefined();
  expect(why(family({ ...phase, control: ABORTED }))).toBeUndefined();
});

test.each([
  ["sleeps", { a: asleep(1001) }, { reason: "waiting", waits: [nap(1001)] }],
  ["has slept", { a: asleep(1000) }, undefined],
  ["is offered a signal", { a: stoppedFor({ kind: "signal", name: "paid", offer: {} }) }, undefined],
  ["sleeps beside an approval", { a: asleep(1001), b: asked }, approval("b")],
  ["sleeps beside a call to run", { a: asleep(1001), b: planned }, undefined],
  ["sleeps beside a call to replay", { a: asleep(1001), b: started }, undefined],
  ["sleeps beside a call to refuse", { a: asleep(1001), b: { ...planned, refusal: "cut" } }, undefined],
  ["sleeps behind a result to place", { b: ready, a: asleep(1001) }, undefined],
])("a batch with a call that %s", (_, calls, expected) => {
  expect(why(family(tools(calls)))).toEqual(expected);
});

const parentOf = (phases, call = delegating) =>
  family(tools({ a: call }), { a: phases.map((phase) => childAt(phase)) });
const [FIRST_TIME, AGAIN] = [{ hasRun: () => false }, { hasRun: (id) => id === "a" }];
const asking = tools({ x: asked });

test.each([
  ["can move", [AT.starting], {}, undefined],
  ["asks for approval", [asking], {}, approval("x")],
  ["asks, beside one that can move", [asking, AT.starting], {}, undefined],
  ["has a short retry wait", [retryIn(500)], FIRST_TIME, undefined],
  ["has a short retry wait, and has been run", [retryIn(500)], AGAIN, retry(1500)],
  ["has a short retry wait, in a drive that never sleeps", [retryIn(1)], { retryWait: "never" }, retry(1001)],
  [
    "has a long retry wait, in a drive that always sleeps",
    [retryIn(501)],
    { retryWait: "always" },
    retry(1501),
  ],
  ["is to be polled", [polling()], { ...FIRST_TIME, pollDeferred: false }, undefined],
  ["has been polled", [polling()], AGAIN, DEFERRED],
  ["has been polled, beside one that asks", [asking, polling()], AGAIN, DEFERRED],
  ["retries first", [polling(), retryIn(900), retryIn(700), retryIn(800)], AGAIN, retry(1700)],
])("a call whose child %s", (_, phases, permissions, expected) => {
  expect(why(parentOf(phases), permissions)).toEqual(expected);
});

test("a call that has been run has run its child's calls too", () => {
  const child = { ...childAt(tools({ x: delegating })), children: { x: [childAt(polling())] } };
  const parent = family(tools({ a: delegating }), { a: [child] });
  expect([why(parent, FIRST_TIME), why(parent, AGAIN)]).toEqual([undefined, DEFERRED]);
});

test("a drive runs a call that was cut off before it stored its wait, unless its child is blocked", () => {
  expect(why(parentOf([asking], started))).toEqual(approval("x"));
  expect(why(parentOf([asking], started), FIRST_TIME)).toBeUndefined();
  expect(why(parentOf([AT.starting], started), FIRST_TIME)).toBeUndefined();
  expect(why(parentOf([AT["assistant.ready"]], started), FIRST_TIME, LACKS_MODEL)).toEqual(NO_MODEL);
});

test("a call that has not started waits for no child", () => {
  const parent = parentOf([asking], planned);
  expect(callSuspension(parent, parent.state.batch.calls[0], HAS_EVERYTHING, NOW, RESUME)).toBeUndefined();
});

test("a subagent's model and tools are looked for under its profile", () => {
  const only = (_, profile) => profile === "helper";
  const registry = { hasModel: only, hasTool: only };
  for (const phase of [AT["assistant.ready"], AT.tools]) {
    expect(status({ ...family(phase), profile: "helper" }, registry)).toEqual({ status: "resumable" });
    expect(status(family(phase), registry).status).toBe("blocked");
  }
});
