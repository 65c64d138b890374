import { setImmediate } from "node:timers/promises";
import { systemClock } from "@keelson/runtime";
import { fakeClock } from "@keelson/runtime/testing";
import { describe, expect, onTestFinished, test, vi } from "vitest";

describe("a fake clock", () => {
  test("starts in 2030 unless it is told otherwise, and has no jitter", () => {
    expect([fakeClock().now(), fakeClock(5).now(), fakeClock().random()]).toEqual([Date.UTC(2030, 0), 5, 0]);
  });

  test("fires the timers that are due, each at its time, and those of one time in the order they were set", async () => {
    const clock = fakeClock(100);
    const fired = [];
    for (const [name, delayMs] of Object.entries({ late: 21, first: 20, second: 20, early: 5, past: -5 }))
      clock.setTimer(() => fired.push(`${name} ${clock.now()}`), delayMs);
    expect(clock.timers).toEqual([100, 105, 120, 120, 121]);
    await clock.advance(20);
    expect(fired).toEqual(["past 100", "early 105", "first 120", "second 120"]);
    expect(clock.timers).toEqual([121]);
  });

  test("cancels only the timer that is meant, however often it is asked", () => {
    const clock = fakeClock(0);
    const [cancel] = [1, 2, 3].map((delayMs) => clock.setTimer(() => {}, delayMs));
    cancel();
    cancel();
    expect(clock.timers).toEqual([2, 3]);
  });

  test("lets work of many turns finish before it moves on", async () => {
    const clock = fakeClock(0);
    const work = async () => {
      for (let turn = 0; turn < 200; turn++) await setImmediate();
      return clock.now();
    };
    const endings = [work()];
    clock.setTimer(() => endings.push(work()), 10);
    await clock.advance(20);
    expect(await Promise.all(endings)).toEqual([0, 10]);
  });

  test("passes over polls after four idle ones, up to the next timer or the end", async () => {
    const clock = fakeClock(0);
    const fired = [];
    const poll = () => clock.setTimer(() => fired.push(clock.now()) && poll(), 10, "poll");
    poll();
    clock.setTimer(() => fired.push(`timer ${clock.now()}`), 505);
    await clock.advance(1000);
    expect(fired).toEqual([10, 20, 30, 40, 505, "timer 505", 515, 525, 535, 545, 1000]);
    fired.length = 0;
    await clock.advance(30);
    expect(fired).toEqual([1010, 1020, 1030]);
  });

  test("plays each poll that sets another kind of timer, since it has found something", async () => {
    const clock = fakeClock(0);
    const fired = [];
    const poll = () => {
      fired.push(clock.now());
      clock.setTimer(() => {}, 1000);
      clock.setTimer(poll, 10, "poll");
    };
    poll();
    await clock.advance(70);
    expect(fired).toEqual([0, 10, 20, 30, 40, 50, 60, 70]);
  });

  test.each([undefined, Number.NaN, Number.POSITIVE_INFINITY])("does not advance by %s", async (ms) => {
    await expect(fakeClock().advance(ms)).rejects.toThrow(
      `Cannot advance by ${ms}. Pass a number of milliseconds.`,
    );
  });
});

describe("the system's clock", () => {
  function timerOf(delayMs) {
    vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
    onTestFinished(() => void vi.useRealTimers());
    const callback = vi.fn();
    return { callback, cancel: systemClock.setTimer(callback, delayMs) };
  }

  test.each([10, 2 ** 31 - 1, 2 ** 31, 2 ** 33])("fires a timer of %i ms once, and no sooner", (delayMs) => {
    const { callback } = timerOf(delayMs);
    vi.advanceTimersByTime(delayMs - 1);
    expect(callback).not.toHaveBeenCalled();
    vi.advanceTimersByTime(1);
    expect(callback).toHaveBeenCalledOnce();
  });

  test("cancels a timer that has outlasted one setTimeout", () => {
    const { callback, cancel } = timerOf(2 ** 32);
    vi.advanceTimersByTime(2 ** 31);
    cancel();
    vi.runAllTimers();
    expect(callback).not.toHaveBeenCalled();
  });

  test("has jitter from 0 up to 1", () => {
    expect(Math.floor(systemClock.random())).toBe(0);
  });
});
