import { EventBus, Watcher } from "@keelson/runtime";
import { describe, expect, test } from "vitest";
import { gate } from "../support.ts";
import { distinctContext, hasSettled, settle, types } from "./helpers.ts";

const START = { type: "turn_start", lane: "a", runId: "run" };
const END = { type: "turn_end", lane: "a", runId: "run" };
const context = distinctContext();
const fail = () => {
  throw new Error("Broke");
};

function listen(bus, type) {
  const events = [];
  return { events, stop: bus.listen(type, (event) => void events.push(event)) };
}

function attach(bus, lane) {
  const heard = [];
  const sink = { push: ({ type }) => heard.push(type), resync: () => heard.push("resync") };
  return { heard, detach: bus.attach(lane, sink) };
}

describe("the bus", () => {
  test("an event is worth building only while a listener of its type, or any watcher, is there", () => {
    const bus = new EventBus();
    const heard = () => [bus.isHeard("turn_start"), bus.isHeard("turn_end")];
    for (const [subscribe, expected] of [
      [() => listen(bus, "turn_start").stop, [true, false]],
      [() => listen(bus, "*").stop, [true, true]],
      [() => attach(bus, "a").detach, [true, true]],
    ]) {
      const stop = subscribe();
      expect(heard()).toEqual(expected);
      stop();
      expect(heard()).toEqual([false, false]);
    }
    listen(bus, "*");
    bus.close();
    expect(heard()).toEqual([false, false]);
  });

  test("a batch is waited for only if a direct listener hears a part of it", async () => {
    const bus = new EventBus();
    attach(bus, "a");
    const [kept, stopped] = [listen(bus, "turn_end"), listen(bus, "turn_end")];
    stopped.stop();
    expect([bus.emitBatch([START], context), bus.idle()]).toEqual([undefined, undefined]);
    const delivery = bus.emitBatch([START, END], context);
    expect(bus.idle()).toBe(delivery);
    await delivery;
    expect([kept.events, stopped.events]).toEqual([[END], []]);
  });

  test("a lane's events and resyncs go to its watchers and the session's, and an event of no lane to all", () => {
    const bus = new EventBus();
    const sinks = ["a", "b", undefined].map((lane) => attach(bus, lane));
    bus.emitBatch([START, { type: "fault" }], context);
    bus.resync("b", context);
    bus.resync("unwatched", context);
    expect(sinks.map(({ heard }) => heard)).toEqual([
      ["turn_start", "fault"],
      ["fault", "resync"],
      ["turn_start", "fault", "resync", "resync"],
    ]);
  });

  test("a watcher that detaches, even twice, takes no other with it", () => {
    const bus = new EventBus();
    const first = attach(bus, "a");
    first.detach();
    const [second, third] = [attach(bus, "a"), attach(bus, "a")];
    first.detach();
    second.detach();
    bus.emitBatch([START], context);
    expect([first.heard, second.heard, third.heard]).toEqual([[], [], ["turn_start"]]);
  });

  test("a batch is done once its listener's throw has been heard of, and a throw at that is not reported", async () => {
    const bus = new EventBus();
    const held = gate();
    bus.listen("turn_start", fail);
    bus.listen("handler_error", () => held);
    const errors = listen(bus, "handler_error");
    const delivery = bus.emitBatch([START], context);
    expect(await hasSettled(delivery)).toBe(false);
    held.reject(new Error("Again"));
    await delivery;
    await settle();
    expect(errors.events).toEqual([
      { ...START, type: "handler_error", handler: "turn_start", error: "Broke" },
    ]);
  });

  test("a close frees those who wait for a batch, be it under way or queued, and still delivers it", async () => {
    const bus = new EventBus();
    const held = gate();
    bus.listen("turn_start", () => held);
    const [all, sink] = [listen(bus, "*"), attach(bus, "b")];
    const underWay = bus.emitBatch([START], context);
    await settle();
    const both = Promise.all([underWay, bus.emitBatch([END], context)]);
    bus.close();
    expect(await hasSettled(both)).toBe(true);
    bus.emitBatch([{ type: "fault" }], context);
    bus.resync("b", context);
    held.resolve();
    await settle();
    expect([all.events, sink.heard]).toEqual([[START, END], []]);
  });

  test("a type that is no event is refused with those that are", () => {
    expect(() => new EventBus().listen("toString", fail)).toThrow(
      /^There is no event toString\. Use "\*", or one of run_start, run_suspend, .*, fault\.$/,
    );
  });
});

describe("a watch", () => {
  /** Its snapshots are numbered in the order in which they are taken. */
  function watching() {
    const bus = new EventBus();
    let taken = 0;
    const watch = new Watcher(bus, () => ++taken).open("a", context);
    const events = [];
    return { bus, watch, events, start: () => watch.start((event) => void events.push(event)) };
  }

  test("delivers what came before `start`, once the caller of that has gone on", async () => {
    const { bus, watch, events, start } = watching();
    bus.emitBatch([START, END], context);
    start();
    expect([watch.snapshot, events]).toEqual([1, []]);
    await settle();
    expect(events).toEqual([START, END]);
  });

  test("takes one listener, which must be a function", () => {
    const { watch, start } = watching();
    expect(() => watch.start("listener")).toThrow("A listener or handler must be a function.");
    start();
    expect(start).toThrow("This watch has a listener. Call watch again for another.");
  });

  test("cannot be started once it has unsubscribed", async () => {
    const { bus, watch, events, start } = watching();
    bus.resync("a", context);
    watch.unsubscribe();
    start();
    await settle();
    expect([events, bus.isHeard("turn_start")]).toEqual([[], false]);
  });

  test("gets one snapshot in place of all that came until it was ready, and then events again", async () => {
    const { bus, watch } = watching();
    const [heard, held, cause] = [[], gate(), distinctContext()];
    watch.start((event, given) => {
      heard.push([event, given === cause]);
      return held;
    });
    bus.emitBatch([START, START], context);
    await settle();
    bus.resync("a", cause);
    bus.emitBatch([START], context);
    held.resolve();
    await settle();
    bus.emitBatch([END], context);
    await settle();
    expect(heard).toEqual([
      [START, false],
      [{ type: "resync", snapshot: 2 }, true],
      [END, false],
    ]);
  });

  test("that waits for events is woken by a resync", async () => {
    const { bus, events, start } = watching();
    start();
    await settle();
    bus.resync("a", context);
    await settle();
    expect(types(events)).toEqual(["resync"]);
  });
});
