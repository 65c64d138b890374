import { deliverDue, nextTimerAt, standIn } from "@keelson/runtime";
import { fakeClock } from "@keelson/runtime/testing";
import { unwrap, value } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { isWorkRow } from "../../../session/test/work-rows.ts";
import { BACKENDS, history } from "../support.ts";
import { dueTimes, HOUR, HOURLY, said, start } from "./timer-support.ts";

describe.each(BACKENDS)("on %s", (backend) => {
  test("scheduling at each start adds no schedule, writes nothing, and neither loses nor repeats a slot", async () => {
    const { site, clock, open, harness: first } = await start(backend);
    const slot = clock.now() + HOUR;
    expect(unwrap(await first.schedule("s", HOURLY))).toEqual({ name: "s", nextAt: slot });
    const restart = async () => {
      const harness = await open();
      const { nextAt } = unwrap(
        await harness.schedule("s", { ...HOURLY, cron: " 0  * * * *", timezone: "UTC" }),
      );
      expect(site.commits).toEqual([]);
      await harness.resume();
      return [nextAt, (await said(harness)).length];
    };
    expect(await restart()).toEqual([slot, 0]);
    await clock.advance(HOUR);
    expect(await restart()).toEqual([slot, 1]);
    expect(await restart()).toEqual([slot + HOUR, 1]);
    await clock.advance(5.5 * HOUR);
    expect(await restart()).toEqual([slot + HOUR, 2]);
    expect(await restart()).toEqual([slot + 6 * HOUR, 2]);
  });

  test("slots that pass while the last is unanswered make the session due for nothing, and then fire as one", async () => {
    const { clock, open, harness: first } = await start(backend);
    unwrap(await first.schedule("s", { ...HOURLY, message: "call ask" }));
    await clock.advance(HOUR);
    const [{ invocationId }] = unwrap(await first.resume()).approvals;
    await clock.advance(3 * HOUR);
    const harness = await open();
    unwrap(await harness.schedule("s", HOURLY));
    expect([nextTimerAt(harness), await dueTimes(harness)]).toEqual([undefined, []]);
    unwrap(await harness.approve(invocationId));
    unwrap(await harness.resume());
    expect(await dueTimes(harness)).toEqual([clock.now() - 2 * HOUR]);
    while ((await harness.resume()).ok);
    expect(await said(harness)).toEqual(["user: call ask", "user: Tick"]);
    expect(await dueTimes(harness)).toEqual([clock.now() + HOUR]);
  });

  test("a name belongs to the session: it moves between lanes with its slot, and any lane removes it", async () => {
    const { clock, open, harness: first } = await start(backend);
    unwrap(await (await first.lane("a")).schedule("s", HOURLY));
    await clock.advance(HOUR);
    const second = await open();
    expect(unwrap(await (await second.lane("b")).schedule("s", HOURLY)).nextAt).toBe(clock.now());
    await deliverDue(second);
    expect([await said(await second.lane("a")), await said(await second.lane("b"))]).toEqual([
      [],
      ["user: Tick"],
    ]);
    unwrap(await (await second.lane("b")).resume());
    const harness = await open();
    expect(unwrap(await harness.unschedule("s"))).toEqual({ removed: true });
    expect(unwrap(await harness.unschedule("s"))).toEqual({ removed: false });
    for (const namespace of ["keelson.timer", "keelson.schedule", "keelson.pending"])
      expect(await harness.session.scanValues(value(namespace))).toEqual([]);
    expect((await harness.session.scanValues(value("keelson.index"))).filter(isWorkRow)).toEqual([]);
    expect(nextTimerAt(harness)).toBeUndefined();
  });
});

test("other times start from now, and do not fire the slot that has just fired", async () => {
  const { clock, harness } = await start();
  unwrap(await harness.schedule("s", HOURLY));
  await clock.advance(HOUR);
  unwrap(await harness.resume());
  const { nextAt } = unwrap(await harness.schedule("s", { ...HOURLY, cron: "0,30 * * * *" }));
  expect([nextAt, await dueTimes(harness)]).toEqual([clock.now() + HOUR / 2, [nextAt]]);
});

test("two callers who deliver at once fire a slot once", async () => {
  const { clock, harness } = await start();
  unwrap(await harness.schedule("s", HOURLY));
  await clock.advance(HOUR);
  await Promise.all([deliverDue(harness), deliverDue(harness), harness.resume()]);
  expect(await history(harness)).toEqual(["user: Tick", "assistant: re: Tick"]);
});

test("a slot that queues behind a run is one message however long it waits, and outlasts an abort", async () => {
  const { clock, harness } = await start();
  unwrap(await harness.schedule("s", HOURLY));
  unwrap(await harness.prompt("call ask"));
  for (let hour = 0; hour < 3; hour++) {
    await clock.advance(HOUR);
    unwrap(await harness.resume());
  }
  expect((await harness.watch()).snapshot.queues.followUp).toHaveLength(1);
  expect(unwrap(await harness.abort()).drained.followUp).toEqual([]);
  await harness.waitForIdle();
  expect(await said(harness)).toEqual(["user: call ask", "user: Tick"]);
});

test("cancelling a queued slot lets the next one come, and unschedule takes a queued slot back", async () => {
  const { clock, harness } = await start();
  const queued = async () => {
    await clock.advance(HOUR);
    await deliverDue(harness);
    return (await harness.watch()).snapshot.queues.followUp;
  };
  unwrap(await harness.schedule("s", HOURLY));
  unwrap(await harness.prompt("call ask"));
  unwrap(await harness.cancelQueued((await queued())[0].entryId));
  expect(await queued()).toHaveLength(1);
  unwrap(await harness.unschedule("s"));
  expect(await queued()).toEqual([]);
});

test("a run that is aborted counts as an answer", async () => {
  const { clock, harness } = await start();
  unwrap(await harness.schedule("s", { ...HOURLY, message: "call ask" }));
  await clock.advance(HOUR);
  unwrap(await harness.resume());
  unwrap(await harness.abort());
  expect(nextTimerAt(harness)).toBe(clock.now() + HOUR);
});

test("calls keep their order, and a stand-in takes them", async () => {
  const { site, clock } = await start();
  const stand = await standIn(await site.session(), { clock });
  const [, removal] = await Promise.all([stand.schedule("s", HOURLY), stand.unschedule("s")]);
  expect(unwrap(removal).removed).toBe(true);
  await stand.close();
});

// Each row has its slots in UTC, from the day of a change of the clocks.
test.each([
  [
    "a skipped time fires at the change",
    "30 2 * * *",
    "America/New_York",
    "03-09T12:00",
    "03-10T07:00 03-11T06:30",
  ],
  ["a repeated time fires once", "30 1 * * *", "America/New_York", "11-02T12:00", "11-03T05:30 11-04T06:30"],
  ["the hour of the day stays", "0 9 * * *", "Europe/Paris", "03-30T00:00", "03-30T08:00 03-31T07:00"],
  [
    "hourly goes on through a skipped hour",
    "0 * * * *",
    "Europe/Paris",
    "03-30T23:30",
    "03-31T00:00 03-31T01:00 03-31T02:00",
  ],
  [
    "hourly goes on through a repeated hour",
    "0 * * * *",
    "Europe/Paris",
    "10-26T23:30",
    "10-27T00:00 10-27T01:00 10-27T02:00",
  ],
  ["half an hour is skipped", "15 2 * * *", "Australia/Lord_Howe", "10-05T00:00", "10-05T15:30 10-06T15:15"],
  ["half an hour is repeated", "45 1 * * *", "Australia/Lord_Howe", "04-06T00:00", "04-06T14:45 04-07T15:15"],
  ["midnight is skipped", "0 0 * * *", "America/Havana", "03-09T12:00", "03-10T05:00 03-11T04:00"],
  ["two hours are repeated", "30 1 * * *", "Antarctica/Troll", "10-26T12:00", "10-26T23:30 10-28T01:30"],
  ["a listed hour is repeated", "30 1,2 * * *", "America/New_York", "11-03T03:00", "11-03T05:30 11-03T07:30"],
  ["a listed hour is skipped", "30 2,3 * * *", "America/New_York", "03-10T03:00", "03-10T07:00 03-10T07:30"],
  [
    "every other hour skips none",
    "0 */2 * * *",
    "America/New_York",
    "03-10T06:00",
    "03-10T07:00 03-10T08:00",
  ],
  ["an offset has minutes", "0 9 * * *", "Asia/Kathmandu", "06-01T00:00", "06-01T03:15 06-02T03:15"],
])("daylight saving: %s", async (_, cron, timezone, from, slots) => {
  const { clock, harness } = await start("memory", { time: `2030-${from}Z` });
  unwrap(await harness.schedule("s", { cron, timezone, message: "Tick" }));
  const expected = slots.split(" ").map((slot) => Date.parse(`2030-${slot}Z`));
  for (const slot of expected) {
    await clock.advance(nextTimerAt(harness) - clock.now());
    expect(unwrap(await harness.resume()).startedAt).toBe(slot);
  }
  expect(await said(harness)).toHaveLength(expected.length);
});

test("a slot that fires late, within the repeated hour, does not fire again in it", async () => {
  const { clock, harness } = await start("memory", { time: "2030-11-03T05:10Z" });
  unwrap(await harness.schedule("s", { cron: "30 1 * * *", timezone: "America/New_York", message: "Tick" }));
  await clock.advance(HOUR);
  unwrap(await harness.resume());
  expect(nextTimerAt(harness)).toBe(Date.parse("2030-11-04T06:30Z"));
});

test.each([
  ["*/10 * * * * *", "2030-01-01T00:00:10Z"],
  ["0 9 * feb-mar mon", "2030-02-04T09:00Z"],
  ["5/15 * * * *", "2030-01-01T00:05Z"],
  ["0 0 12 ? * SAT-SUN", "2030-01-05T12:00Z"],
  ["\t@DAILY ", "2030-01-02T00:00Z"],
  ["0 0 29 2 *", "2032-02-29T00:00Z"],
])("the first slot of %j is %s", async (cron, first) => {
  const { harness } = await start();
  expect(unwrap(await harness.schedule("s", { cron, message: "Tick" })).nextAt).toBe(Date.parse(first));
});

test("a clock that is set back repeats no slot, and one that was years ahead does not stop the schedule", async () => {
  const { site, clock, open, harness: first } = await start();
  const began = clock.now();
  unwrap(await first.schedule("s", HOURLY));
  await clock.advance(HOUR);
  unwrap(await first.resume());
  const restartAt = async (time) => {
    site.clock = fakeClock(time);
    return unwrap(await (await open()).schedule("s", HOURLY)).nextAt;
  };
  expect(await restartAt(began - 3 * HOUR)).toBe(began + 2 * HOUR);
  expect(await restartAt(began - 20_000 * HOUR)).toBe(began - 19_999 * HOUR);
});

test("a run that fails counts as an answer, and one that is blocked holds the next slot back", async () => {
  const { site, clock } = await start();
  const { harness: first } = await site.open([{ error: "No credit" }]);
  await first.setModel({
    provider: "scripted",
    id: "gone",
    api: "scripted",
    contextWindow: 100_000,
    maxTokens: 1000,
  });
  unwrap(await first.schedule("s", HOURLY));
  await clock.advance(HOUR);
  expect(unwrap(await first.resume()).kind).toBe("failed");
  expect(await dueTimes(first)).toEqual([clock.now() + HOUR]);

  const { harness } = await site.open([]);
  for (let hour = 0; hour < 3; hour++) {
    await clock.advance(HOUR);
    expect(unwrap(await harness.resume()).reason).toBe("missing_identities");
  }
  expect([nextTimerAt(harness), await said(harness)]).toEqual([undefined, ["user: Tick", "user: Tick"]]);
});

test.each([
  [{ cron: "0 9 * * ? *" }, /not a year/],
  [{ cron: "2031-01-01" }, /cannot be read/],
  [{ cron: "every day" }, /cron "every day" cannot be read.*Give a minute/],
  [{ cron: "61 * * * *" }, /minute: 61/],
  [{ cron: "0 0 0 1 1 * 2031" }, /cannot be read/],
  [{ cron: "0 0 31 2 *" }, /names no time to come/],
  [{ cron: "2031-01-01T00:00:00" }, /send with notBefore/],
  [{ cron: "1,".repeat(1e6) }, /^cron is longer than 1,000 characters/],
  [{ cron: undefined }, /cron must be a non-empty string/],
  [{ timezone: "Europe/Pariss" }, /time zone "Europe\/Pariss" is not known. Pass an IANA name/],
  [{ timezone: "+02:00" }, /time zone "\+02:00" is not known/],
  [{ timezone: 2 }, /timezone must be a non-empty string/],
  [{ timeZone: "UTC" }, /timeZone/],
  [{ message: "" }, /empty/],
  [{ name: "" }, /A schedule's name/],
])(
  "bad input %# is refused by its cause, and the schedule that stands is kept",
  async ({ name = "s", ...bad }, cause) => {
    const { site, harness } = await start();
    unwrap(await harness.schedule("s", HOURLY));
    const commits = site.commits.length;
    const { error } = await harness.schedule(name, { ...HOURLY, ...bad });
    expect([error.name, error.message]).toEqual(["InvalidInput", expect.stringMatching(cause)]);
    expect(site.commits.length).toBe(commits);
  },
);

test.each(["before", "after"])(
  "a crash %s any commit neither loses nor repeats a message or a slot",
  async (side) => {
    for (let fatal = 1, crashed = true; crashed; fatal++) {
      const { site, clock, open, later, harness } = await start("memory", { retry: { baseDelayMs: 0 } });
      const work = async (lane) => {
        await later("Once", HOUR, { id: "once", notBefore: Date.UTC(2030, 0, 1, 1) }, lane);
        unwrap(await lane.schedule("s", HOURLY));
        await clock.advance(Date.UTC(2030, 0, 1, 1) - clock.now());
        while ((await lane.resume()).ok);
      };
      let commits = 0;
      site[side].commit = () => {
        if (++commits === fatal) throw new Error("Killed");
      };
      await work(harness).catch((error) => expect(error.message).toMatch(/Killed/));
      crashed = commits >= fatal;
      site[side].commit = undefined;
      const next = await open();
      await work(next);
      expect(await said(next)).toEqual(["user: Once", "user: Tick"]);
      expect(await dueTimes(next)).toEqual([clock.now() + HOUR]);
    }
  },
);
