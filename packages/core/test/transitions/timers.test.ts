import * as core from "@keelson/core/internal";
import { jsonSize } from "@keelson/session";
import { expect, test } from "vitest";
import { draftAfter, eventsOf, play, READY, user, writesOf } from "../stories/drafts.ts";

const WHO = { actor: "ann", metadata: { team: 1 } };
const TERMS = { outputSchema: { type: "object" }, limits: { maxTurns: 2 }, afterId: null };
const DELAYED = {
  sendId: "later",
  at: 1000,
  message: user("Later"),
  whenBusy: "steer",
  clientData: { page: 1 },
  ...WHO,
  ...TERMS,
};
const SCHEDULE = {
  name: "tick",
  cron: "* * * * *",
  timezone: "UTC",
  message: user("Tick"),
  at: 5000,
  ...WHO,
};

test("the tally counts each kind of timer and the bytes of delayed ones, and goes with the last", async () => {
  const draft = await draftAfter();
  const { entryId: queueId } = core.delayMessage(draft, DELAYED, "print");
  core.delayMessage(draft, { ...DELAYED, sendId: "other" }, "print");
  core.setSchedule(draft, SCHEDULE);
  const bytes = jsonSize(DELAYED);
  expect(draft.state.timerTally).toEqual({
    schedules: 1,
    delayed: 2,
    delayedBytes: 2 * bytes,
    lastSeq: 3,
    queueId,
  });
  play(draft, "withdraw-delayed later; unschedule tick");
  expect(draft.state.timerTally).toEqual({
    schedules: 0,
    delayed: 1,
    delayedBytes: bytes,
    lastSeq: 3,
    queueId,
  });
  play(draft, "withdraw-delayed other");
  expect([draft.state.timers, draft.state.timerTally]).toEqual([undefined, undefined]);
});

test("a delayed message can be found by its id until it is withdrawn, and each change tells only of itself", async () => {
  const draft = await draftAfter("schedule Tick every=5000");
  const { entryId } = core.delayMessage(draft, DELAYED, "print");
  const timer = {
    kind: "delayed",
    key: `delayed/${entryId}`,
    entryId,
    ...DELAYED,
    bytes: jsonSize(DELAYED),
    seq: 2,
  };
  core.withdrawDelayed(draft, draft.state.timers[0], "print");
  expect(writesOf(draft, "timer")).toEqual([timer, "deleted"]);
  expect(writesOf(draft, "timer.place")).toEqual([{ at: 1000, seq: 2 }, "deleted"]);
  const record = { lane: "main", entryId, fingerprint: "print" };
  expect(writesOf(draft, "send")).toEqual([
    { ...record, delayed: true },
    { ...record, cancelled: true },
  ]);
  expect(eventsOf(draft, "timer_update")).toEqual([
    { added: [timer], removed: [] },
    { added: [], removed: [timer] },
  ]);
});

test("a delayed message is delivered with all that it was sent with", async () => {
  const draft = await draftAfter(READY);
  const { entryId } = core.delayMessage(draft, DELAYED, "print");
  play(draft, "deliver");
  const body = { type: "message", message: DELAYED.message, clientData: { page: 1 }, ...WHO };
  expect(draft.state.inbox).toEqual([
    {
      entryId,
      kind: "steer",
      body,
      bytes: jsonSize(DELAYED),
      sendId: "later",
      timer: `delayed/${entryId}`,
      ...TERMS,
    },
  ]);
  expect(writesOf(draft, "send").at(-1)).toEqual({ lane: "main", entryId });
});

test("a schedule's message is a follow-up with the time of its delivery", async () => {
  const draft = await draftAfter(READY);
  core.setSchedule(draft, SCHEDULE);
  draft.plan.now = 5500;
  core.deliverTimers(draft, new Map([["schedule/tick", 9000]]));
  const [{ entryId }] = draft.state.inbox;
  const body = { type: "message", message: { ...SCHEDULE.message, timestamp: 5500 }, ...WHO };
  expect(draft.state.inbox).toEqual([
    { entryId, kind: "followUp", body, bytes: jsonSize(SCHEDULE), sendId: entryId, timer: "schedule/tick" },
  ]);
  expect(draft.state.timers.map(({ at }) => at)).toEqual([9000]);
});

test.each([
  [{}, 5000, 5000],
  [{}, 4999, 7000],
  [{ cron: "0 * * * *" }, 5000, 7000],
  [{ timezone: "Asia/Tokyo" }, 5000, 7000],
  [{ name: "other" }, 5000, 7000],
])(
  "a schedule that is set again with %o, keeping slots up to %i, is next due at %i",
  async (changes, latestKept, at) => {
    const draft = await draftAfter();
    core.setSchedule(draft, SCHEDULE);
    expect(core.setSchedule(draft, { ...SCHEDULE, at: 7000, ...changes }, draft, latestKept)).toBe(at);
  },
);

test("a schedule that moves to another lane leaves the first, and remembers its last run", async () => {
  const draft = await draftAfter("other: schedule tick every=5000\nclock 5000\nother: deliver");
  const holder = draft.onLane("other");
  core.setSchedule(draft, SCHEDULE, holder);
  expect(holder.state.timers).toBeUndefined();
  expect(draft.state.timers).toEqual([
    { kind: "schedule", key: "schedule/tick", ...SCHEDULE, bytes: jsonSize(SCHEDULE), seq: 1, runId: "op1" },
  ]);
  core.removeSchedule(draft, "tick");
  expect(writesOf(draft, "schedule")).toEqual(["main", "deleted"]);
});

test("removing a schedule that is not there leaves the other timers and the inbox alone", async () => {
  const draft = await draftAfter(`${READY}; schedule tick every=5000; steer More`);
  core.removeSchedule(draft, "other");
  expect(draft.state).toBe(draft.lane.state);
});
