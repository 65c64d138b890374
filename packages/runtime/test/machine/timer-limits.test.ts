import { applyEvent } from "@keelson/core";
import { AgentHarness, deliverDue } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { unwrap, value } from "@keelson/session";
import { expect, test } from "vitest";
import { answerText, BACKENDS } from "../support.ts";
import { dueTimes, HOUR, HOURLY, said, snapshotOf, start } from "./timer-support.ts";

test("10,000 that fall due together all arrive in order, and a person waits behind 100", async () => {
  // The scripted model would check the whole history at each request.
  const options = { followUpMode: "all", toProviderMessages: (messages) => messages.slice(-1) };
  const { site, clock, later, harness } = await start("memory", options);
  await Promise.all(Array.from({ length: 10_000 }, (_, index) => later(`${index}`, HOUR)));
  expect(Math.max(...site.commits.map((writes) => writes.length))).toBeLessThan(8);
  await clock.advance(HOUR);
  await deliverDue(harness);
  unwrap(await harness.send("Person", { drive: false }));
  while ((await harness.resume()).ok);
  const expected = Array.from({ length: 10_000 }, (_, index) => `user: ${index}`);
  const lines = await said(harness);
  expect(lines.filter((line) => line !== "user: Person")).toEqual(expected);
  expect(lines.indexOf("user: Person")).toBe(100);
  expect(await dueTimes(harness)).toEqual([]);
});

const FULL = /no more than 20,000 delayed messages, or 128 MiB of them. Remove some/;

test("a lane holds 20,000, and opening it reads one page of them", async () => {
  const { site, clock, open, later } = await start();
  const receipts = await Promise.all(Array.from({ length: 20_000 }, (_, index) => later("Hi", HOUR - index)));
  const harness = await open();
  expect((await harness.send("More", { notBefore: clock.now() + 1 })).error.message).toMatch(FULL);
  expect(await snapshotOf(harness)).toMatchObject({ timers: { length: 100 }, timersLeftOut: 19_900 });
  expect(unwrap(await harness.cancelQueued(receipts[0].entryId))).toBe("cancelled");
  await later("More", 1);

  let read = 0;
  const session = await site.session();
  const walk = session.walkValues.bind(session);
  session.walkValues = async function* (...args) {
    for await (const stored of walk(...args)) {
      read++;
      yield stored;
    }
  };
  await AgentHarness.create({ session, clock, models: scriptedModels([]) });
  expect(read).toBe(100);
});

test("a lane holds 128 MiB of them, and memory 16 MiB", async () => {
  const { clock, later, harness } = await start();
  const text = "x".repeat(8 * 1024 * 1024);
  const receipts = [];
  for (let index = 0; index < 15; index++) receipts.push(await later(text, HOUR));
  expect((await harness.send(text, { notBefore: clock.now() + 1, id: "m" })).error.message).toMatch(FULL);
  const { timers, timersLeftOut } = await snapshotOf(harness);
  expect([timers.length, timersLeftOut]).toEqual([2, 13]);
  unwrap(await harness.cancelQueued(receipts[0].entryId));
  expect((await later(text, 1, { id: "m" })).duplicate).toBe(false);

  unwrap(await harness.schedule("a", { ...HOURLY, message: text }));
  expect((await harness.schedule("b", { ...HOURLY, message: text })).error.message).toMatch(/16 MiB of them/);
});

test.each(BACKENDS)(
  "on %s, those that memory leaves out are cancelled, awaited and delivered in order",
  async (backend) => {
    const { site, clock, open, later, harness } = await start(backend);
    const lane = await harness.lane("a long name ".repeat(30));
    const watch = await lane.watch();
    let folded = watch.snapshot;
    watch.start((event) => {
      folded = applyEvent(folded, JSON.parse(JSON.stringify(event)));
    });
    const receipts = [];
    for (let index = 0; index < 130; index++) {
      const place = (index * 37) % 130;
      receipts[place] = await later(`${place}`, HOUR + place, {}, lane);
    }
    const cancelled = receipts[120].answer().catch((error) => error.name);
    await clock.advance(0);
    for (const place of [120, 3]) unwrap(await lane.cancelQueued(receipts[place].entryId));
    expect(await cancelled).toBe("SendCancelled");
    const answer = answerText(receipts[9]);
    await clock.advance(HOUR + 9);
    expect(await answer).toBe("re: 9");
    await clock.advance(0);

    const reopened = await (await open()).lane(lane.name);
    const { timers, timersLeftOut } = await snapshotOf(reopened);
    expect([timers.length, timersLeftOut]).toEqual([100, 19]);
    expect(folded).toMatchObject({ timers, timersLeftOut });
    await clock.advance(HOUR);
    while ((await reopened.resume()).ok);
    expect(await said(reopened)).toEqual(
      [...receipts.keys()].filter((place) => place !== 3 && place !== 120).map((place) => `user: ${place}`),
    );
    for (const namespace of ["keelson.timer", "keelson.timer.place"])
      expect(await site.harness.session.scanValues(value(namespace))).toEqual([]);
  },
);

test("a lane holds 1,000 schedules, any of which can still be replaced", async () => {
  const { harness } = await start();
  for (let index = 0; index < 1000; index++) unwrap(await harness.schedule(`s${index}`, HOURLY));
  expect((await harness.schedule("more", HOURLY)).error.message).toMatch(
    /1,000 schedules, or 16 MiB of them. Remove some/,
  );
  unwrap(await harness.schedule("s0", { ...HOURLY, message: "Tock" }));
  expect((await harness.watch()).snapshot.timers).toHaveLength(1000);
});
