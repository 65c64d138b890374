import { MAX_DELAY_MS, retryAt, ScanPace } from "@keelson/host";
import { fakeClock } from "@keelson/runtime/testing";
import { expect, test } from "vitest";

test("a backoff doubles from a second up to five minutes", () => {
  const ends = [1, 2, 3, 9, 10, 11, 5000].map((failures) => retryAt(failures, fakeClock(7)));
  expect(ends).toEqual([1007, 2007, 4007, 256_007, 300_007, 300_007, 300_007]);
});

test.each([
  [1, 0.5, 1125],
  [1, 0.0001, 1000],
  [2, 0.9999, 2500],
  [10, 0.8, 360_000],
])("jitter adds up to a quarter, in whole milliseconds: failure %i, random %f", (failures, random, at) => {
  expect(retryAt(failures, { ...fakeClock(0), random: () => random })).toBe(at);
});

test.each([
  ["twenty times the quicker of the last two scans", undefined, [50, 10, 30, 40], [0, 200, 200, 600]],
  ["as many times as it is told", 4, [50, 50], [0, 200]],
  ["no longer than the longest backoff", undefined, [60_000, 60_000], [0, MAX_DELAY_MS]],
])("the rest after a scan is %s", (_, factor, scans, rests) => {
  const pace = new ScanPace(factor);
  expect(scans.map((spentMs) => pace.restAfter(spentMs))).toEqual(rests);
});
