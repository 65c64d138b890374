// What a commit stores for a change of state. A write too few loses something, and one too many costs a row.
import { stateWrites } from "@keelson/core/internal";
import { describe, expect, test } from "vitest";
import {
  ABORTED,
  AT,
  asked,
  CAPTURE,
  delayed,
  item,
  lane,
  laneAt,
  moved,
  planned,
  RUNNING,
  started,
  TALLY,
  tools,
  withCalls,
} from "./states.ts";

import { GONE, rows, values } from "./written.ts";

const HEAD = { tipId: null, queued: 0 };
const OPEN_HEAD = { ...HEAD, operationId: "op", tally: { ...TALLY, usage: Array(11).fill(0) } };
const SCOPE = { control: RUNNING, turn: {} };
const FORMAT_1 = { capture: undefined };

describe("a lane", () => {
  test("is created as a head and its pins", () => {
    expect(values(undefined, lane())).toEqual({ "lane main": HEAD, "lane.pins main": {} });
  });

  test.each([lane(), laneAt(AT.tools), laneAt(tools({ a: asked }))])(
    "that has not changed costs no write",
    (state) => {
      expect(stateWrites(state, { ...state })).toEqual([]);
    },
  );

  const [pins, timerTally, budgets, queued] = [{ profile: "helper" }, { delayed: 1 }, { b: {} }, item("a")];
  test.each([
    [{ tipId: "entry" }, { tipId: "entry" }, {}],
    [{ lastResult: { runId: "op" } }, { lastOperationId: "op" }, {}],
    [{ rerunId: "again" }, { rerunId: "again" }, {}],
    [{ timerTally }, { timers: timerTally }, {}],
    [{ pins }, { pinned: true }, { "lane.pins main": pins }],
    [{ budgets }, { background: true }, { "budgets main": budgets }],
    [{ inbox: [queued] }, { queued: 1 }, { 'inbox "main"/a': queued }],
  ])("has its head written for %j", (change, inHead, others) => {
    expect(values(lane(), lane(change))).toEqual({ "lane main": { ...HEAD, ...inHead }, ...others });
  });

  test("keeps its subagents and its budgets only while it has some", () => {
    const before = lane({ budgets, background: [{ id: "a" }] });
    expect(values(before, lane({ budgets: { c: {} }, background: [{ id: "b" }] }))).toEqual({
      "background main": [{ id: "b" }],
      "budgets main": { c: {} },
    });
    expect(values(before, lane())).toEqual({
      "lane main": HEAD,
      "background main": GONE,
      "budgets main": GONE,
    });
  });

  test("rewrites none of the items that stay in its inbox", () => {
    const [a, b, c, d] = [..."abcd"].map((id) => item(id));
    expect(values(lane({ inbox: [a, b, c] }), lane({ inbox: [a, c, d] }))).toEqual({
      'inbox "main"/b': GONE,
      'inbox "main"/d': d,
    });
  });

  test("has one mark and one row for its first timer", () => {
    const [early, late] = [2000, 3000].map((at) => lane({ timers: [delayed("a", at, 1)] }));
    const both = (before, after) => ({ ...values(before, after), ...rows(before, after) });
    const mark = "pending lane.timers/main";
    const [earlyRow, lateRow] = ["due/2000/lane.timers/main", "due/3000/lane.timers/main"];
    expect(both(lane(), early)).toEqual({ [mark]: 2000, [earlyRow]: 2000 });
    expect(both(early, late)).toEqual({ [mark]: 3000, [earlyRow]: GONE, [lateRow]: 3000 });
    expect(both(late, lane())).toEqual({ [mark]: GONE, [lateRow]: GONE });
  });
});

describe("an operation", () => {
  const ENDED = { "lane main": HEAD, "pending lane/main": GONE, "op.meta op": GONE, "op.state op": GONE };
  const recaptured = { ...CAPTURE, thinkingLevel: "high" };
  const batch = tools({ a: planned, b: planned, c: planned });
  const BATCH = { ...SCOPE, at: "tools", responseId: "response", sequential: false, callCount: 3 };
  const callOf = ({ operation }, index) => operation.state.batch.calls[index];
  const callsGone = (...indexes) =>
    Object.fromEntries(indexes.map((index) => [`op.call response/${index}`, GONE]));

  test("begins with its mark, meta and state, and its end deletes just those", () => {
    const open = laneAt(AT.starting);
    expect(values(lane(), open)).toEqual({
      "lane main": OPEN_HEAD,
      "pending lane/main": "op",
      "op.meta op": open.operation.meta,
      "op.state op": { ...SCOPE, at: "starting" },
    });
    expect(values(open, lane())).toEqual(ENDED);
  });

  test("has a capture of its own only while that is not its first", () => {
    const first = laneAt(batch);
    const second = moved(first, { capture: recaptured });
    expect(values(first, second)).toEqual({ "op.capture op": recaptured });
    expect(values(second, first)).toEqual({ "op.capture op": GONE });
    expect(values(second, lane())).toEqual({ ...ENDED, "op.capture op": GONE, ...callsGone(1, 2) });
  });

  test("has its tally in the head, its first call in its state, and each other call apart", () => {
    const before = laneAt(batch);
    const [first, last] = [withCalls(before, { a: started }), withCalls(before, { c: started })];
    expect(values(before, moved(before, { tally: { ...TALLY, turns: 1 } }))).toEqual({
      "lane main": { ...OPEN_HEAD, tally: { ...OPEN_HEAD.tally, turns: 1 } },
    });
    expect(values(before, first)).toEqual({ "op.state op": { ...BATCH, firstCall: callOf(first, 0) } });
    expect(values(before, last)).toEqual({ "op.call response/2": callOf(last, 2) });
    expect(values(before, moved(before, { control: ABORTED }))).toEqual({
      "op.state op": { ...BATCH, control: ABORTED, firstCall: callOf(before, 0) },
    });
  });

  test("loses a batch's calls as it goes on, also to another batch", () => {
    const before = laneAt(batch);
    expect(values(before, laneAt(AT.checkpoint))).toEqual({
      "op.state op": { ...SCOPE, ...AT.checkpoint },
      ...callsGone(1, 2),
    });
    expect(values(before, moved(before, { batch: { ...batch.batch, responseId: "next" } }))).toEqual({
      "op.state op": { ...BATCH, responseId: "next", firstCall: callOf(before, 0) },
      ...callsGone(1, 2),
      "op.call next/1": callOf(before, 1),
      "op.call next/2": callOf(before, 2),
    });
  });

  test("that began in format 1 keeps its capture, its tally and its first call apart until it ends", () => {
    const before = laneAt(batch, FORMAT_1);
    const tally = { ...TALLY, turns: 1 };
    const first = withCalls(before, { a: started });
    expect(values(before, first)).toEqual({ "op.call response/0": callOf(first, 0) });
    expect(values(before, moved(before, { tally, control: ABORTED }))).toEqual({
      "op.tally op": tally,
      "op.state op": { ...BATCH, control: ABORTED },
    });
    expect(values(before, lane())).toEqual({
      ...ENDED,
      "op.capture op": GONE,
      "op.tally op": GONE,
      ...callsGone(0, 1, 2),
    });
  });
});
