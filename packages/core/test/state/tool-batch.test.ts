import {
  decisionOn,
  externalEnd,
  finalArguments,
  isSameCall,
  nextBatchSteps,
  renewedId,
} from "@keelson/core/internal";
import { expect, test } from "vitest";
import { approved, asked, completed, handedOut, NOW, planned, ready, started, tools } from "./states.ts";

function steps(calls, sequential = false) {
  const { place, refuse, run } = nextBatchSteps(tools(calls, sequential).batch, ["pay"], NOW);
  const each = (step, list) => list.map(({ invocationId }) => `${step} ${invocationId}`);
  return [...(place ? ["place"] : []), ...each("refuse", refuse), ...each("run", run)].join(", ");
}
const denial = { decision: "denied" };

test.each([
  ["is planned", planned, "run a"],
  ["names a tool that is not active", { ...planned, toolName: "look" }, "refuse a"],
  ["was malformed", { ...planned, refusal: "malformed" }, "refuse a"],
  ["awaits a decision", { ...asked, expiresAt: NOW + 1 }, ""],
  ["was not decided in time", { ...asked, expiresAt: NOW }, "refuse a"],
  ["was approved in time", { ...approved, expiresAt: NOW }, "run a"],
  ["was denied", { ...asked, approval: denial }, "refuse a"],
  ["awaits its result", { ...handedOut, expiresAt: NOW + 1 }, ""],
  ["had no result in time", { ...handedOut, expiresAt: NOW }, "refuse a"],
  ["was resolved", { ...handedOut, ended: "resolved" }, "run a"],
  ["was interrupted outside", { ...handedOut, ended: "interrupted" }, "refuse a"],
  ["has been replayed twice", { ...started, replays: 2 }, "run a"],
  ["has been replayed three times", { ...started, replays: 3 }, "refuse a"],
  ["stopped by itself after three replays", { ...started, replays: 3, suspended: true }, "run a"],
  ["is not safe to replay", { ...started, replay: "never" }, "refuse a"],
  ["was interrupted in a wait", { ...started, interrupted: true }, "refuse a"],
  ["has its outcome", ready, "place"],
  ["is completed", completed, "place"],
])("the next step of a call that %s", (_, call, step) => {
  expect(steps({ a: call })).toBe(step);
});

test("results are placed in order, and a sequential batch moves only its first open call", () => {
  expect(steps({ a: completed, b: planned, c: ready, d: planned })).toBe("run b, run d");
  expect(steps({ a: completed, b: ready, c: planned, d: planned }, true)).toBe("place, run c");
});

test.each([
  ["planned", { ...planned, approval: denial }, undefined],
  ["undecided", { ...asked, expiresAt: NOW + 1 }, undefined],
  ["expired", { ...asked, expiresAt: NOW - 1 }, { decision: "expired", decidedAt: NOW - 1 }],
  ["decided before it expired", { ...asked, expiresAt: NOW, approval: denial }, denial],
  ["running", { ...started, approval: approved.approval }, approved.approval],
  ["overdue with its result", { ...handedOut, expiresAt: NOW }, undefined],
  ["ended", { ...ready, result: { approval: denial } }, denial],
  ["completed", { ...completed, approval: denial }, undefined],
])("the decision on a call that is %s", (_, call, decision) => {
  expect(decisionOn(call, NOW)).toEqual(decision);
});

test("an external call expires at its time, unless it has ended before", () => {
  const call = { ...handedOut, expiresAt: NOW };
  expect([externalEnd(call, NOW - 1), externalEnd(call, NOW)]).toEqual([undefined, "expired"]);
  expect(externalEnd({ ...call, ended: "resolved" }, NOW)).toBe("resolved");
});

test("a call that asks again changes only the last eight characters of its id", () => {
  expect(renewedId("first-11111111", "other-22222222")).toBe("first-22222222");
  expect(isSameCall("first-11111111", "first-22222222")).toBe(true);
  expect(isSameCall("first-11111111", "first+11111111")).toBe(false);
});

test("a call's final arguments leave out the rest of its state", () => {
  const final = {
    args: { a: 1 },
    rewritten: true,
    edited: { a: 2 },
    parsed: { a: 3 },
    signature: "s",
    parsedHash: "h",
  };
  expect(finalArguments({ ...started, ...final })).toEqual(final);
});
