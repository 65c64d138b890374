import { applyEvent, readSnapshots } from "@keelson/core";
import { AgentHarness, deliverDue, nextTimerAt, standIn, subagent } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { messageText, unwrap, value, withAbortSignal } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { answerText, BACKENDS, history, nextEvent, tool } from "../support.ts";
import { dueTimes, HOUR, HOURLY, said, snapshotOf, start } from "./timer-support.ts";

describe.each(BACKENDS)("on %s", (backend) => {
  test("a delayed message is delivered once, at its time and not before, by whichever process is there", async () => {
    const { clock, open, later, harness } = await start(backend);
    const at = clock.now() + HOUR;
    const { entryId } = await later("Follow up", HOUR);
    expect(clock.timers).toEqual([]);
    expect(await dueTimes(harness)).toEqual([at]);

    await clock.advance(HOUR - 1);
    const second = await open();
    expect((await second.resume()).error.name).toBe("NothingToResume");
    expect(nextTimerAt(second)).toBe(at);
    await clock.advance(1);
    expect(messageText(unwrap(await second.resume()).finalMessage)).toBe("re: Follow up");
    expect(messageText((await second.session.getEntry(entryId)).message)).toBe("Follow up");

    const third = await open();
    expect((await third.resume()).error.name).toBe("NothingToResume");
    expect(await said(third)).toEqual(["user: Follow up"]);
    expect(await third.session.scanValues(value("keelson.pending"))).toEqual([]);
    expect(await dueTimes(third)).toEqual([]);
    expect(await snapshotOf(third)).not.toHaveProperty("timers");
  });

  test("they are delivered in order of time, and for one time in the order of sending", async () => {
    const { clock, open, later } = await start(backend);
    for (const [text, ms] of Object.entries({ d: 3, b: 2, c: 2, a: 1 })) await later(text, ms);
    await clock.advance(3);
    const harness = await open();
    unwrap(await harness.resume());
    expect(await said(harness)).toEqual(["user: a", "user: b", "user: c", "user: d"]);
  });
});

test("a time that has come sends at once, and a Date is a time", async () => {
  const { clock, harness } = await start();
  expect(await answerText(unwrap(await harness.send("Now", { notBefore: new Date(clock.now()) })))).toBe(
    "re: Now",
  );
  unwrap(await harness.send("Soon", { notBefore: new Date(clock.now() + 5) }));
  expect(nextTimerAt(harness)).toBe(clock.now() + 5);
});

test.each([[Number.NaN], [-1], ["tomorrow"], [new Date("no")], [null], [Number.POSITIVE_INFINITY], [1e18]])(
  "notBefore %s is refused, and nothing is stored",
  async (notBefore) => {
    const { site, harness } = await start();
    const commits = site.commits.length;
    expect((await harness.send("Hi", { notBefore })).error.message).toMatch(
      /notBefore is not a time.*Pass a Date/,
    );
    expect(site.commits.length).toBe(commits);
  },
);

test("it holds back no other message, even if it is to get a run of its own", async () => {
  const { clock, later, harness } = await start();
  const typed = await later("Typed", HOUR, { output: { type: "object" } });
  expect(await answerText(unwrap(await harness.send("First")))).toBe("re: First");
  const answer = typed.answer();
  await clock.advance(HOUR);
  expect((await answer).error.code).toBe("invalid_output");
});

test("an id is taken once at each stage, and the first time stands", async () => {
  const { clock, later, harness } = await start();
  const { entryId } = await later("Hi", HOUR, { id: "m" });
  const repeats = async () => {
    expect(await later("Hi", 2 * HOUR, { id: "m" })).toMatchObject({ entryId, duplicate: true });
    expect(unwrap(await harness.send("Hi", { id: "m", drive: false }))).toMatchObject({
      entryId,
      duplicate: true,
    });
    expect((await harness.send("Other", { id: "m" })).error.name).toBe("SendConflict");
  };
  await repeats();
  expect(await history(harness)).toEqual([]);
  await clock.advance(HOUR);
  unwrap(await harness.resume());
  await repeats();
  expect(await said(harness)).toEqual(["user: Hi"]);
  expect(nextTimerAt(harness)).toBeUndefined();
});

test("cancelQueued withdraws it for good, and tells whoever waits", async () => {
  const { clock, later, harness } = await start();
  const receipt = await later("Hi", HOUR, { id: "m" });
  const answer = receipt.answer().catch((error) => error.name);
  await clock.advance(1);
  expect(unwrap(await harness.cancelQueued(receipt.entryId))).toBe("cancelled");
  expect(await answer).toBe("SendCancelled");
  expect((await later("Hi", HOUR, { id: "m" })).duplicate).toBe(true);
  expect((await harness.send("Other", { id: "m" })).error.name).toBe("SendConflict");
  await clock.advance(0);
  expect([clock.timers, await dueTimes(harness), await history(harness)]).toEqual([[], [], []]);
});

test("cancelQueued comes too late once a run has the message", async () => {
  const { clock, later, harness } = await start();
  const { entryId } = await later("Hi", 1);
  await clock.advance(1);
  await deliverDue(harness);
  expect(unwrap(await harness.cancelQueued(entryId))).toBe("already_consumed");
});

test("an abort of the lane's run leaves it, whether it is still delayed or has been queued", async () => {
  const { clock, later, harness } = await start();
  unwrap(await harness.prompt("call ask"));
  const [queued, delayed] = [await later("Queued", 1), await later("Delayed", HOUR)];
  await clock.advance(1);
  await deliverDue(harness);
  unwrap(await harness.followUp("A person's"));
  const { drained } = unwrap(await harness.abort());
  expect(drained.followUp.map(({ message }) => messageText(message))).toEqual(["A person's"]);
  expect(await answerText(queued)).toBe("re: Queued");
  const answer = answerText(delayed);
  await clock.advance(HOUR);
  expect(await answer).toBe("re: Delayed");
});

test("whenBusy holds for the time of delivery", async () => {
  const { clock, later, harness } = await start();
  await later("Steer", 1, { whenBusy: "steer" });
  unwrap(await harness.prompt("call ask"));
  await clock.advance(1);
  expect(unwrap(await harness.resume()).reason).toBe("approval");
  expect((await snapshotOf(harness)).queues.steer).toHaveLength(1);
});

test("it ends an interruptible wait as any sent message does, and a schedule's message does not", async () => {
  const nap = tool("nap", (_, call) => call.sleep("nap", 9 * HOUR), { replay: "safe", interruptible: true });
  const { clock, later, harness } = await start("memory", { tools: [nap] });
  unwrap(await harness.prompt("call nap"));
  unwrap(await harness.schedule("s", HOURLY));
  await later("Wake up", 1.5 * HOUR);
  await clock.advance(HOUR);
  expect(unwrap(await harness.resume()).reason).toBe("waiting");
  await clock.advance(HOUR / 2);
  expect(unwrap(await harness.resume()).kind).toBe("completed");
  expect(await said(harness)).toEqual(["user: call nap", "user: Wake up", "user: Tick"]);
});

test("the snapshot shows it, and its events and the store give the same snapshot", async () => {
  const { clock, later, harness } = await start();
  const watch = await harness.watch();
  let folded = watch.snapshot;
  watch.start((event) => {
    folded = applyEvent(folded, JSON.parse(JSON.stringify(event)));
  });
  const agree = async () => {
    await clock.advance(0);
    const { timers } = await snapshotOf(harness);
    expect(folded.timers).toEqual(timers);
    expect((await readSnapshots(harness.session, { now: clock.now() }))[0].timers).toEqual(timers);
    return timers;
  };
  const { entryId } = await later("Later", 2 * HOUR, { id: "m" });
  await later("Sooner", HOUR);
  unwrap(await harness.schedule("hourly", HOURLY));
  expect(await agree()).toMatchObject([
    { kind: "delayed", message: { content: [{ text: "Sooner" }] } },
    { kind: "schedule", name: "hourly", cron: "0 * * * *", timezone: "UTC", at: clock.now() + HOUR },
    { kind: "delayed", entryId, sendId: "m", at: clock.now() + 2 * HOUR },
  ]);
  await clock.advance(HOUR);
  unwrap(await harness.resume());
  expect(await agree()).toMatchObject([{ entryId }, { name: "hourly" }]);
  await harness.cancelQueued(entryId);
  await harness.unschedule("hourly");
  expect(await agree()).toBeUndefined();
  expect(folded).not.toHaveProperty("timers");
});

test("another lane's timers cost an opening no read, and are delivered all the same", async () => {
  const { site, clock, open, later, harness } = await start();
  const side = await harness.lane("side");
  await open();
  const reads = site.log.length;
  await later("Hi", HOUR, {}, await site.harness.lane(side.name));
  const reopened = await open();
  expect(site.log.length).toBe(reads);
  await clock.advance(HOUR);
  await deliverDue(reopened);
  expect(messageText(unwrap(await (await reopened.lane("side")).resume()).finalMessage)).toBe("re: Hi");
});

test("a stand-in takes one and begins no run for it, which the next resume does", async () => {
  const { site, clock, open } = await start();
  const stand = await standIn(await site.session(), { clock });
  unwrap(await stand.send("Hi", { notBefore: clock.now() + 1, drive: false }));
  await clock.advance(1);
  await deliverDue(stand);
  expect((await stand.inspectExecution()).operation).toBeNull();
  await stand.close();
  const harness = await open();
  expect(messageText(unwrap(await harness.resume()).finalMessage)).toBe("re: Hi");
  expect(await dueTimes(harness)).toEqual([]);
});

test("a prompt takes a stand-in's mark off its lane, with the message", async () => {
  const { site, clock, open } = await start();
  const stand = await standIn(await site.session(), { clock });
  unwrap(await stand.send("Left", { drive: false }));
  await stand.close();
  const harness = await open();
  unwrap(await harness.prompt("Hi"));
  await harness.waitForIdle();
  expect((await said(harness)).sort()).toEqual(["user: Hi", "user: Left"]);
  expect([await harness.session.scanValues(value("keelson.pending")), await dueTimes(harness)]).toEqual([
    [],
    [],
  ]);
});

test("a fork has no timers, and an export keeps them", async () => {
  const { site, clock, later, harness } = await start();
  await later("Hi", HOUR);
  unwrap(await harness.schedule("daily", { cron: "@daily", message: "Tick" }));
  await harness.close();
  const attach = async (session) =>
    (await AgentHarness.create({ session, clock, models: scriptedModels([]) })).harness;
  const fork = await attach(await site.repo.fork("s"));
  expect([nextTimerAt(fork), (await snapshotOf(fork)).timers]).toEqual([undefined, undefined]);
  expect(unwrap(await fork.unschedule("daily")).removed).toBe(false);
  await site.repo.import("copy", site.repo.export("s"));
  const copy = await attach(await site.repo.open("copy"));
  expect([nextTimerAt(copy), (await snapshotOf(copy)).timers.length]).toEqual([clock.now() + HOUR, 2]);
});

test("a timer that is lost or damaged is a fault that names it", async () => {
  const { site, open, later, harness } = await start();
  await later("Hi", HOUR);
  const [{ key }] = await harness.session.scanValues(value("keelson.timer"));
  await harness.session.setValue(value("keelson.timer", key), { kind: "delayed" });
  await expect(open()).rejects.toThrow(/keelson.timer.* is not a timer/);
  await (await site.session()).deleteValue(value("keelson.timer", key));
  await expect(open()).rejects.toThrow(/holds 0 of its 1 timers/);
});

test("a mark with no timer behind it is a fault, and not work for ever", async () => {
  const { open, harness } = await start();
  await harness.session.setValue(value("keelson.pending", "lane.timers/main"), 1);
  await expect(deliverDue(await open())).rejects.toThrow(/lane.timers\/main does not match its timers/);
});

test("while 100 are queued behind a run that waits, the session is not due for the rest", async () => {
  const { clock, later, harness } = await start();
  unwrap(await harness.prompt("call ask"));
  const receipts = await Promise.all(Array.from({ length: 101 }, (_, index) => later(`${index}`, 1)));
  await clock.advance(1);
  await deliverDue(harness);
  expect([nextTimerAt(harness), await dueTimes(harness)]).toEqual([undefined, []]);
  const told = nextEvent(harness, "timer_update");
  unwrap(await harness.cancelQueued(receipts[0].entryId));
  await told;
  expect(await dueTimes(harness)).toEqual([clock.now()]);
});

describe("answer()", () => {
  test("keeps one timer for all its callers, and none once they have left", async () => {
    const { clock, later } = await start();
    const leaving = new AbortController();
    const context = withAbortSignal(leaving.signal);
    const answers = [await later("a", HOUR), await later("b", HOUR)].map((receipt) =>
      receipt.answer(context).catch(() => "left"),
    );
    await clock.advance(0);
    expect(clock.timers).toEqual([clock.now() + HOUR]);
    leaving.abort();
    expect(await Promise.all(answers)).toEqual(["left", "left"]);
    await clock.advance(0);
    expect(clock.timers).toEqual([]);
  });

  test("keeps no timer if the message was sent with drive: false", async () => {
    const { clock, later, harness } = await start();
    const answer = answerText(await later("Hi", HOUR, { drive: false }));
    await clock.advance(HOUR);
    expect(await history(harness)).toEqual([]);
    unwrap(await harness.resume());
    expect(await answer).toBe("re: Hi");
  });

  test("ends with the harness, and leaves no timer", async () => {
    const { clock, later, harness } = await start();
    const answer = (await later("Hi", HOUR, {}, await harness.lane("side")))
      .answer()
      .catch((error) => error.name);
    await clock.advance(0);
    await harness.close();
    expect(await answer).toBe("Closed");
    await clock.advance(0);
    expect(clock.timers).toEqual([]);
  });

  test.each([
    ["call helper_tool", "approve"],
    ["call helper_tool", "deny"],
    ["call helper_tool", "expire"],
    ["call helper", "approve"],
    ["call helper", "expire"],
  ])("leaves the run of %j for resume to find after a decision to %s", async (text, decision) => {
    const timed = tool("helper_tool", () => "ran", { approval: true, approvalTimeoutMs: HOUR });
    const helper = subagent({ name: "helper", description: "Helps", tools: [timed] });
    const { clock, harness } = await start("memory", { tools: [timed, helper] });
    const answer = unwrap(await harness.send(text)).answer();
    await clock.advance(0);
    const [{ invocationId }] = (await snapshotOf(harness)).operation.approvals;
    if (decision !== "expire") unwrap(await harness[decision](invocationId));
    await clock.advance(HOUR);
    const result = unwrap(await harness.resume());
    expect([result.kind, await answer]).toEqual(["completed", result]);
  });

  test("waits through sleeps and timeouts, also a subagent's, and goes on at once after a signal", async () => {
    const execute = async (_, call) => {
      await call.sleep("first", HOUR);
      await call.sleep("second", HOUR);
      return (await call.waitFor("paid", { timeoutMs: HOUR })) ?? "unpaid";
    };
    const timed = tool("helper_tool", execute, { replay: "safe" });
    const helper = subagent({ name: "helper", description: "Helps", tools: [timed] });
    const { clock, harness } = await start("memory", { tools: [timed, helper] });
    for (const text of ["call helper_tool", "call helper"]) {
      const unpaid = answerText(unwrap(await harness.send(text)));
      await clock.advance(3 * HOUR);
      expect(await unpaid).toMatch(/re: unpaid$/);
      const paid = answerText(unwrap(await harness.send(text)));
      await clock.advance(2.5 * HOUR);
      unwrap(await harness.signal("paid", "in full"));
      expect(await paid).toMatch(/re: in full$/);
    }
    await clock.advance(0);
    expect(clock.timers).toEqual([]);
  });

  test("leaves a deferred response for resume to poll", async () => {
    const { site, clock } = await start();
    const models = scriptedModels([{ deferred: "job" }], { polls: ["Done"] });
    const { harness } = await site.open(models);
    const answer = answerText(unwrap(await harness.send("Go")));
    await clock.advance(HOUR);
    expect(models.polled).toEqual([]);
    unwrap(await harness.resume());
    expect(await answer).toBe("Done");
  });

  test("does not spin on a run that cannot move", async () => {
    const { clock, later, harness } = await start();
    let tries = 0;
    const stop = harness.hooks.on("before_drive", () => {
      tries++;
      throw new Error("Not now");
    });
    const answer = answerText(await later("Hi", 1));
    await clock.advance(HOUR);
    expect(tries).toBe(1);
    stop();
    unwrap(await harness.resume());
    expect(await answer).toBe("re: Hi");
  });
});
