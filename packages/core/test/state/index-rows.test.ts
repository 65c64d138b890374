import { stateWrites } from "@keelson/core/internal";
import { expect, test } from "vitest";
import {
  ABORTED,
  AT,
  approved,
  asked,
  asleep,
  completed,
  delegating,
  handedOut,
  lane,
  laneAt,
  moved,
  planned,
  polling,
  retrying,
  stoppedFor,
  TALLY,
  tools,
  withCalls,
} from "./states.ts";

import { GONE, isRow, rowName, rows, values } from "./written.ts";

const result = (kind, operation = "run", runId = "op") => ({ kind, operation, runId });
const RUN = { lane: "main", startedAt: 100 };
const waitRow = (until = undefined) => ({ lane: "main", runId: "op", until });
const atWork = laneAt(AT.checkpoint);
const NOW_WAITING = { "due/0/lane/main": GONE, "run/resumable/100/op": GONE, "run/waiting/100/op": RUN };

test("the index has a run as due and resumable from its start to its end, and is not written in between", () => {
  expect(rows(lane(), atWork)).toEqual({ "due/0/lane/main": 0, "run/resumable/100/op": RUN });
  expect(rows(atWork, laneAt(AT.tools))).toEqual({});
  expect(rows(atWork, lane())).toEqual({ "due/0/lane/main": GONE, "run/resumable/100/op": GONE });
});

test("the index has a run's actor, and whether it is a subagent's", () => {
  const row = { ...RUN, actor: "ann", subagent: true };
  expect(rows(lane(), laneAt(AT.starting, { actor: "ann", parent: {} }))).toEqual({
    "due/0/lane/main": 0,
    "run/resumable/100/op": row,
    'actor/"ann"/resumable/100/op': row,
  });
});

test.each([
  [
    "an abort",
    { ...AT.checkpoint, control: ABORTED },
    { "run/resumable/100/op": GONE, "run/aborting/100/op": RUN },
  ],
  [
    "a retry",
    retrying(),
    { "due/0/lane/main": GONE, "due/2000/lane/main": 2000, "wait/retry/op": waitRow(2000) },
  ],
  [
    "a poll",
    polling({ pollAt: 2000 }),
    { "due/0/lane/main": GONE, "due/2000/lane/main": 2000, "wait/deferred/op": waitRow(2000) },
  ],
  [
    "a quota",
    retrying({ quota: { key: "team", until: 9000 } }),
    { ...NOW_WAITING, "due/2000/lane/main": 2000, "wait/quota/op": waitRow(9000) },
  ],
  ["a child", tools({ a: delegating }), { ...NOW_WAITING, "wait/child/a": waitRow() }],
  [
    "an approval",
    tools({ a: { ...asked, expiresAt: 2000 } }),
    {
      ...NOW_WAITING,
      "due/2000/lane/main": 2000,
      "wait/approval/a": waitRow(2000),
      "untold/approval/a": 0,
      "upcoming/timeout/2000/approval/a": { lane: "main" },
    },
  ],
  [
    "an external call beside one that can run",
    tools({ a: handedOut, b: planned }),
    { "wait/external/a": waitRow(), "untold/external/a": 0 },
  ],
  [
    "two sleeps of one call",
    tools({ a: stoppedFor(...asleep(2000).waits, ...asleep(3000).waits) }),
    {
      ...NOW_WAITING,
      "due/2000/lane/main": 2000,
      "wait/sleep/a": waitRow(2000),
      "upcoming/sleep/2000/sleep/a": { lane: "main" },
      "upcoming/sleep/3000/sleep/a": { lane: "main" },
    },
  ],
])("the index gets the rows of %s", (_, phase, expected) => {
  expect(rows(atWork, laneAt(phase))).toEqual(expected);
});

test.each(["a", "b", "c"])("the index loses only the rows of the question %s when that is answered", (id) => {
  const before = laneAt(tools({ a: asked, b: asked, c: asked, d: planned }));
  const after = withCalls(before, { [id]: approved });
  expect(rows(before, after)).toEqual({ [`wait/approval/${id}`]: GONE, [`untold/approval/${id}`]: GONE });
  expect(rows(after, withCalls(after, { [id]: asked }))).toEqual({
    [`wait/approval/${id}`]: waitRow(),
    [`untold/approval/${id}`]: 0,
  });
});

test("the index has a wait's row written again only if its end has moved", () => {
  const before = laneAt(retrying());
  expect(rows(before, laneAt(retrying({ attempt: 3 })))).toEqual({});
  expect(rows(before, laneAt(retrying({ notBefore: 3000 })))).toEqual({
    "due/2000/lane/main": GONE,
    "due/3000/lane/main": 3000,
    "wait/retry/op": waitRow(3000),
  });
});

test("the index moves to the next run, if one begins as the other ends", () => {
  expect(rows(atWork, laneAt(AT.starting, { id: "next" }))).toEqual({
    "run/resumable/100/op": GONE,
    "run/resumable/100/next": RUN,
  });
});

test("the index is mended by the first commit after the migration, whatever status that gave the run", () => {
  const after = laneAt(tools({ a: completed, b: asked }), { capture: undefined });
  const before = { ...after, unindexed: true };
  expect(values(before, after)).toEqual({ "lane main": { tipId: null, queued: 0, operationId: "op" } });
  const written = stateWrites(before, after).filter(isRow);
  expect(written.map((each) => `${each.type} ${rowName(each)}`)).toEqual([
    "delete due/0/lane/main",
    "set wait/approval/b",
    "set untold/approval/b",
    "delete run/resumable/100/op",
    "delete run/waiting/100/op",
    "delete run/aborting/100/op",
    "set run/waiting/100/op",
  ]);
});

test("the index marks a compaction only while it waits or is being aborted", () => {
  const compacting = laneAt(AT["summary.ready"], { kind: "compaction" });
  const held = moved(compacting, { ...AT["summary.retry_wait"], quota: { key: "team", until: 2000 } });
  const marks = (before, after) =>
    Object.entries(rows(before, after)).filter(([key]) => !/^(due|wait)\//.test(key));
  expect(marks(lane(), compacting)).toEqual([]);
  expect(marks(compacting, held)).toEqual([["operation/waiting/op", 0]]);
  expect(marks(held, moved(held, { attempt: 3 }))).toEqual([]);
  expect(marks(held, moved(held, { control: ABORTED }))).toEqual([
    ["operation/waiting/op", GONE],
    ["operation/aborting/op", 0],
  ]);
  expect(marks(held, lane())).toEqual([["operation/waiting/op", GONE]]);
});

const after = (...how) => lane({ lastResult: result(...how) });
const next = (from, kind = "run") => ({
  ...laneAt(AT.starting, { id: "next", kind }),
  lastResult: from.lastResult,
});
test.each([
  ["fails", atWork, after("failed"), "op"],
  ["fails again within one commit", after("failed"), after("failed", "run", "next"), "next"],
  ["fails on another lane", { ...atWork, name: "side" }, { ...after("failed"), name: "side" }, undefined],
  ["completes", atWork, after("completed"), undefined],
  ["has failed before", after("failed"), after("failed"), undefined],
  ["is the lane's first", undefined, atWork, undefined],
  ["follows a failed one", after("failed"), next(after("failed")), GONE],
  ["follows a completed one", after("completed"), next(after("completed")), undefined],
  ["follows a compaction", after("completed", "compaction"), next(after("completed", "compaction")), GONE],
  ["failed, and a compaction begins", after("failed"), next(after("failed"), "compaction"), undefined],
  ["completed, and a compaction fails", after("completed"), after("failed", "compaction", "next"), undefined],
])("the index says whether main's last run failed, when a run %s", (_, from, to, row) => {
  expect(rows(from, to).failed).toBe(row);
});

const start = { firstSeq: 5, firstAt: 200, actor: "ann" };
const [charged, chargedAgain] = [5, 6].map((lastSeq) => ({ ...start, lastSeq, sums: {} }));
const spending = (phase, stretch) => laneAt({ ...phase, tally: { ...TALLY, stretch } });
const [working, waiting] = [AT.checkpoint, retrying()].map((phase) => (stretch) => spending(phase, stretch));
test.each([
  ["is first charged", working(undefined), working(charged), start],
  ["is charged as it begins", lane(), working(charged), start],
  ["is charged again", working(charged), working(chargedAgain), undefined],
  ["begins another stretch", working({ ...charged, firstSeq: 1 }), working(charged), start],
  ["begins to wait", working(charged), waiting(charged), charged],
  ["goes on waiting", waiting(charged), waiting(charged), undefined],
  ["is charged while it waits", waiting(charged), waiting(chargedAgain), chargedAgain],
  ["is first charged while it waits", waiting(undefined), waiting(charged), charged],
  ["goes on after a wait", waiting(charged), working(charged), start],
])("the index has a run's sums only while it waits, when it %s", (_, from, to, row) => {
  expect(rows(from, to)["spend/200/5"]).toEqual(row);
});
