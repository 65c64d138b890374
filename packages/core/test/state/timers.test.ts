import {
  addresses,
  deliverableTimers,
  findDelayed,
  heldTimers,
  readFollowing,
  readLaneMarks,
  readTimers,
  restoreLane,
  timerAddress,
  timerRows,
  timersDueAt,
  timersLeftOut,
  updateTimers,
} from "@keelson/core/internal";
import { write } from "@keelson/session";
import { describe, expect, test } from "vitest";
import {
  AT,
  CONTEXT,
  corrupt,
  damage,
  delayed,
  item,
  lane,
  laneAt,
  schedule,
  stored,
  watched,
} from "./states.ts";

const MIB = 2 ** 20;
const many = (count) => Array.from({ length: count }, (_, seq) => delayed(`e${seq}`, 2000, seq));
const daily = schedule("daily", 2500, 500);
/** The first two fill the 16 MiB that are held or queued at once. */
const [first, second, third, fourth] = [1, 2, 3, 4].map((seq) =>
  delayed(`e${seq}`, seq * 1000, seq, 8 * MIB),
);

describe("in memory", () => {
  test("are all schedules, and delayed messages up to 100 or 16 MiB", () => {
    expect(heldTimers([...many(101), daily])).toEqual([...many(100), daily]);
    expect(heldTimers([first, second, daily, third])).toEqual([first, second, daily]);
    const lighter = { ...second, bytes: second.bytes - 1 };
    expect(heldTimers([first, lighter, third, fourth])).toEqual([first, lighter, third]);
  });

  test("the rest are counted", () => {
    const timerTally = { schedules: 1, delayed: 3 };
    expect(timersLeftOut({ timers: [first, daily], timerTally })).toBe(2);
    expect(timersLeftOut({ timers: [first, second, daily, third], timerTally })).toBeUndefined();
    expect(timersLeftOut({})).toBeUndefined();
  });

  test("a change keeps them in order of time, and then of when they were set", () => {
    const [early, late] = [delayed("early", 2000, 0), delayed("late", 2000, 9)];
    const added = [late, fourth, early, first];
    expect(updateTimers([second, daily, third], { added, removed: [third] })).toEqual([
      first,
      early,
      second,
      late,
      daily,
      fourth,
    ]);
  });

  test("removing one that is not held removes no other, and removing the last leaves no list", () => {
    expect(updateTimers([second], { added: [], removed: [first, third] })).toEqual([second]);
    expect(updateTimers([second], { added: [], removed: [second] })).toBeUndefined();
    expect(updateTimers(undefined, { added: [first], removed: [] })).toEqual([first]);
  });
});

describe("delivery", () => {
  const deliverable = (state) => [...deliverableTimers(state)];
  const queued = (timer, bytes = 1) => item("queued", "followUp", { timer, bytes });

  test("fills the inbox to 100 messages or 16 MiB from timers, whatever people have queued", () => {
    const inbox = [queued("delayed/old"), queued(undefined, 16 * MIB)];
    expect(deliverable(lane({ timers: many(100), inbox }))).toEqual(many(99));
    expect(deliverable(lane({ timers: [first, second, third] }))).toEqual([first, second]);
    expect(deliverable(lane({ timers: [first, second], inbox: [queued("old", 8 * MIB)] }))).toEqual([first]);
    expect(timersDueAt(lane({ timers: [first], inbox: [queued("old", 16 * MIB)] }))).toBeUndefined();
    expect(deliverable(lane())).toEqual([]);
  });

  test("passes over a schedule whose last message is still queued, or is being answered", () => {
    const timers = [{ ...daily, runId: "op" }, third];
    const other = queued("schedule/other");
    expect(timersDueAt(lane({ timers, inbox: [other] }))).toBe(2500);
    expect(timersDueAt(lane({ timers, inbox: [other, queued(daily.key)] }))).toBe(3000);
    expect(timersDueAt(laneAt(AT.starting, {}, { timers }))).toBe(3000);
    expect(timersDueAt(laneAt(AT.starting, { id: "next" }, { timers }))).toBe(2500);
  });
});

describe("in the store", () => {
  const TIMERS = [first, second, daily, third, fourth];
  const timerTally = { schedules: 1, delayed: 4, queueId: "queue" };
  const state = lane({ timers: [first, second, daily], timerTally });
  const placeOf = (timer) => timerAddress("main", timerTally, timer);

  async function withTimers() {
    const session = await stored([state]);
    await session.commit(TIMERS.map((timer) => write.set(placeOf(timer), timer)));
    return session;
  }

  test("a lane is restored with those that memory holds, and a reader gets them all", async () => {
    const session = await withTimers();
    expect(await restoreLane(session, "main", CONTEXT)).toEqual(state);
    expect(await readTimers(session, "main")).toEqual(TIMERS);
    expect(await readTimers(session, "absent")).toEqual([]);
  });

  test("a kind that the lane has none of costs no read", async () => {
    const reader = watched(await stored([lane({ timerTally: { schedules: 0, delayed: 0 } })]));
    expect(await readTimers(reader, "main")).toEqual([]);
    expect(await findDelayed(reader, lane(), "e1", CONTEXT)).toBeUndefined();
    expect(reader.reads).toEqual(["getValue keelson.lane"]);
  });

  test("removing a delayed message from memory reads the next in", async () => {
    const session = await withTimers();
    expect(await readFollowing(session, state, [daily, first], CONTEXT)).toEqual([third]);
    expect(await readFollowing(session, state, [first, second], CONTEXT)).toEqual([third, fourth]);
  });

  test.each([
    ["a schedule", state, daily],
    ["one that memory does not hold", state, third],
    ["one of a lane that has all in memory", { ...state, timers: TIMERS }, first],
  ])("removing %s reads nothing", async (_, from, removed) => {
    const reader = watched(await withTimers());
    expect([await readFollowing(reader, from, [removed], CONTEXT), reader.reads]).toEqual([[], []]);
  });

  test("a delayed message is found by its entry id", async () => {
    const session = await withTimers();
    await session.setValue(addresses.delayedPlace("main", "e3"), { at: 3000, seq: 3 });
    expect(await findDelayed(session, state, "e3", CONTEXT)).toEqual(third);
    expect(await findDelayed(session, state, "e9", CONTEXT)).toBeUndefined();
  });

  test("the marks tell open lanes from those with timers, and give the timers their rows again", async () => {
    const session = await stored([state, laneAt(AT.starting, {}, { name: "busy" })]);
    await session.setValue({ ...addresses.pending(""), key: "lane.future/main" }, 1);
    expect(await readLaneMarks(session)).toEqual({ open: ["busy"], timersDue: new Map([["main", 1000]]) });
    expect(await timerRows(session)).toEqual([write.set(addresses.timersDue(1000, "main"), 1000)]);
  });

  test.each([
    ...["message", "bytes", "entryId", "sendId", "whenBusy", "kind"].map((field) => [field, third]),
    ...["at", "seq", "name", "cron", "timezone", "key"].map((field) => [field, daily]),
  ])("one without its %s is corrupt", async (field, timer) => {
    const session = await withTimers();
    await damage(session, placeOf(timer), field);
    await expect(readTimers(session, "main")).rejects.toMatchObject(
      corrupt(`keelson.timer/${placeOf(timer).key} is not a timer`),
    );
  });

  test("so is one that is null, or is lost", async () => {
    const session = await withTimers();
    await session.setValue(placeOf(third), null);
    await expect(readTimers(session, "main")).rejects.toMatchObject(
      corrupt(`keelson.timer/${placeOf(third).key} is not a timer`),
    );
    await session.deleteValue(placeOf(third));
    await expect(readTimers(session, "main")).rejects.toMatchObject(
      corrupt("keelson.timer/queue/ holds 3 of its 4 timers"),
    );
  });
});
