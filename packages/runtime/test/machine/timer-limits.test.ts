import { deliverDue } from "@keelson/runtime";
import { unwrap, value } from "@keelson/session";
import { expect, test } from "vitest";
import { dueTimes, HOUR, HOURLY, said, start } from "./timer-support.ts";

test("10,000 that fall due together all arrive in order, and a person waits behind 100", async () => {
  // The scripted model would check the whole history at each request.
  const options = { followUpMode: "all", toProviderMessages: (messages) => messages.slice(-1) };
  const { site, clock, later, harness } = await start("memory", options);
  await Promise.all(Array.from({ length: 10_000 }, (_, index) => later(`${index}`, HOUR)));
  expect(Math.max(...site.commits.map((writes) => writes.length))).toBeLessThan(6);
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

test("a lane whose timers take 128 MiB refuses more, until one is cancelled", async () => {
  const { clock, open, later, harness: first } = await start();
  const { entryId } = await later("Large", HOUR);
  // Its stored size stands in for that much text.
  const [{ key, value: timer }] = await first.session.scanValues(value("keelson.timer"));
  await first.session.setValue(value("keelson.timer", key), { ...timer, bytes: 128 * 1024 * 1024 });
  const harness = await open();
  const refusal = /no more than 20,000 delayed messages and schedules, or 128 MiB of them. Remove some/;
  expect((await harness.send("More", { notBefore: clock.now() + 1, id: "m" })).error.message).toMatch(
    refusal,
  );
  expect((await harness.schedule("s", HOURLY)).error.message).toMatch(refusal);
  unwrap(await harness.cancelQueued(entryId));
  expect((await later("More", 1, { id: "m" })).duplicate).toBe(false);
});

test("a lane holds 1,000 schedules, any of which can still be replaced", async () => {
  const { harness } = await start();
  for (let index = 0; index < 1000; index++) unwrap(await harness.schedule(`s${index}`, HOURLY));
  expect((await harness.schedule("more", HOURLY)).error.message).toMatch(/1,000 schedules. Remove some/);
  unwrap(await harness.schedule("s0", { ...HOURLY, message: "Tock" }));
  expect((await harness.watch()).snapshot.timers).toHaveLength(1000);
});
