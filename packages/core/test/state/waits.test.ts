import {
  approvalsAmong,
  dueAt,
  earliest,
  hasPassed,
  isQuestion,
  nextPollAt,
  ownWaits,
  retryLeftMs,
  waitsOf,
} from "@keelson/core/internal";
import { expect, test } from "vitest";
import {
  ABORTED,
  ARGS,
  AT,
  approved,
  asked,
  asleep,
  childAt,
  completed,
  delegating,
  family,
  HANDLE,
  handedOut,
  NOW,
  planned,
  polling,
  ready,
  retrying,
  started,
  stoppedFor,
  tools,
} from "./states.ts";

const question = (kind, invocationId, fields = {}) => ({
  kind,
  invocationId,
  toolName: "pay",
  args: ARGS,
  ...fields,
});
const [nap, paid] = [
  { kind: "sleep", name: "nap", until: 3000 },
  { kind: "signal", name: "paid" },
];
const quota = { key: "team", until: 9000 };

test.each([
  ["a step", AT.checkpoint, []],
  [
    "a retry",
    retrying({ giveUpAt: 9000 }),
    [{ kind: "retry", until: 2000, attempt: 2, maxAttempts: 3, giveUpAt: 9000 }],
  ],
  ["a quota", retrying({ quota }), [{ kind: "quota", ...quota }]],
  ["a poll", polling({ pollAt: 2000 }), [{ kind: "deferred", until: 2000, handle: HANDLE, poll: 2 }]],
  ["a poll with no time", polling(), [{ kind: "deferred", until: 0, handle: HANDLE, poll: 2 }]],
  ["calls that can move", tools({ a: planned, b: started, c: ready, d: completed }), []],
  [
    "an approval, with the arguments as parsed",
    tools({ a: planned, b: { ...asked, parsed: { cents: 6 }, expiresAt: 2000, editError: "No." } }),
    [question("approval", "b", { args: { cents: 6 }, until: 2000, editError: "No." })],
  ],
  [
    "a result from outside",
    tools({ a: { ...handedOut, client: true, expiresAt: 2000 } }),
    [question("external", "a", { client: true, until: 2000 })],
  ],
  ["answered questions", tools({ a: approved, b: { ...handedOut, ended: "resolved" } }), []],
  [
    "a sleep and a signal",
    tools({ a: stoppedFor({ ...nap, seq: 1 }, { ...paid, seq: 2 }) }),
    [nap, paid].map((wait) => ({ ...wait, invocationId: "a" })),
  ],
  ["a call that has been offered a signal", tools({ a: stoppedFor(nap, { ...paid, offer: {} }) }), []],
  ["a call that has not stopped for its waits", tools({ a: { ...started, waits: [nap] } }), []],
  ["a call that stopped for nothing", tools({ a: { ...started, suspended: true } }), []],
  ["a child", tools({ a: delegating }), [{ kind: "child", invocationId: "a", lane: "child" }]],
  [
    "a child of a call that runs again",
    tools({ a: { ...delegating, suspended: undefined } }),
    [{ kind: "child", invocationId: "a", lane: "child" }],
  ],
])("the waits of %s, which an abort ends", (_, phase, waits) => {
  expect(ownWaits(family(phase))).toEqual(waits);
  expect(waitsOf(family(phase))).toEqual(waits);
  expect(waitsOf(family({ ...phase, control: ABORTED }, { a: [childAt(retrying())] }))).toEqual([]);
});

test("a wait for a child ends at its deadline, and is followed by its waits, each with its own lane", () => {
  const grandchild = { ...childAt(tools({ y: asked })), lane: "grandchild" };
  const child = { ...childAt(tools({ x: delegating }), { timeoutMs: 50 }), children: { x: [grandchild] } };
  expect(waitsOf(family(tools({ a: delegating, b: handedOut }), { a: [child] }))).toEqual([
    { kind: "child", invocationId: "a", lane: "child", until: 150 },
    { kind: "child", invocationId: "x", lane: "grandchild" },
    question("approval", "y", { lane: "grandchild" }),
    question("external", "b"),
  ]);
  expect(waitsOf(family(retrying({ quota }), {}))).toEqual([{ kind: "quota", ...quota }]);
});

test("a call that has not changed has the very same waits, so that a large batch stays cheap", () => {
  const phase = tools({ a: asked });
  const [wait] = ownWaits(family(phase));
  expect(ownWaits(family({ ...phase, batch: { ...phase.batch } }))[0]).toBe(wait);
});

const expiring = (expiresAt) => ({ ...asked, expiresAt });

test.each([
  ["a step", family(AT.checkpoint), 0],
  ["a retry", family(retrying({ since: NOW })), 2000],
  ["a retry that began after now", family(retrying({ since: NOW + 1 })), 0],
  ["a quota, which is asked before its turn", family(retrying({ quota })), 2000],
  ["a poll", family(polling({ pollAt: NOW + 30_000 })), NOW + 30_000],
  ["a poll whose wait began after now", family(polling({ pollAt: NOW + 30_001 })), 0],
  ["an approval", family(tools({ a: asked })), undefined],
  ["the first to expire", family(tools({ a: expiring(3000), b: asked, c: expiring(500) })), 500],
  ["an approval in a run with a timeout", family(tools({ a: asked }), undefined, { timeoutMs: 50 }), 150],
  ["a sleep", family(tools({ a: asleep(3000) })), 3000],
  ["a result to place", family(tools({ a: ready, b: asked })), 0],
  ["a call to refuse", family(tools({ a: asked, b: { ...planned, refusal: "cut" } })), 0],
  ["a call to run beside a sleep", family(tools({ a: asleep(3000), b: planned })), 0],
  ["a call behind an approval", family(tools({ a: asked, b: planned }, true)), undefined],
  ["a child's retry", family(tools({ a: delegating }), { a: [childAt(retrying())] }), 2000],
  ["a child that can move", family(tools({ a: delegating }), { a: [childAt(AT.starting)] }), 0],
])("when %s is due", (_, operation, at) => {
  expect(dueAt(operation, NOW)).toBe(at);
});

test("with no clock, a retry is due at its time", () => {
  expect(dueAt(family(retrying({ since: 1500 })))).toBe(2000);
});

test.each([
  [499, 0],
  [500, 1500],
  [1999, 1],
  [2001, 0],
])("at %i, a retry wait from 500 to 2000 has %i ms left", (now, leftMs) => {
  expect(retryLeftMs(retrying({ since: 500 }), now)).toBe(leftMs);
});

test.each([
  [undefined, 30_000],
  [Infinity, 30_000],
  [0, 1000],
  [1001, 1001],
  [60_000, 60_000],
])("a provider that asks for %d ms is polled after %d", (pollAfterMs, waitMs) => {
  expect(nextPollAt({ ...HANDLE, pollAfterMs }, NOW)).toBe(NOW + waitMs);
});

test("time ends a wait at its `until`, and one that has ended is enough", () => {
  const waits = [paid, nap, { ...nap, until: 4000 }];
  expect([hasPassed(waits, 2999), hasPassed(waits, 3000)]).toEqual([false, true]);
  expect([earliest([undefined, 3, 0, undefined, 2]), earliest([undefined])]).toEqual([0, undefined]);
});

test("approvals and external calls are questions, and only approvals are listed as such", () => {
  const waits = [question("external", "a"), question("approval", "b", { until: 5, editError: "No." }), nap];
  expect(waits.map(isQuestion)).toEqual([true, true, false]);
  expect(approvalsAmong(waits)).toEqual([
    { invocationId: "b", toolName: "pay", args: ARGS, expiresAt: 5, editError: "No." },
  ]);
});
