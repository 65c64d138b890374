import { HarnessFault } from "@keelson/core";
import { StoreFollower } from "@keelson/host";
import { AgentHarness } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { SessionNotFound, StoreFailed, value } from "@keelson/session";
import { expect, onTestFinished, test, vi } from "vitest";
import { gate, obedient } from "../../runtime/test/support.ts";
import { hosting } from "./support.ts";

const NOTE = value("note");
const CLOSED = new Error("Closed.");
const OUTAGE = new StoreFailed("the store", new Error("down"));

/** Calls what is there for a subclass, as a cluster's follower does. */
class Showing extends StoreFollower {
  now = (id, prepare) => this.show(id, prepare);
  again = (id) => this.showAgain(id);
}

/** A follower that polls every 100 ms, on a store with the session "s". Work takes only the time that a test adds. */
async function following(options = {}) {
  const site = await hosting();
  const { repo, clock } = site;
  const self = { site, clock, asked: [], reported: [], missing: undefined, elapsedMs: 0, setBackMs: 0 };
  const now = vi.spyOn(performance, "now").mockImplementation(() => self.elapsedMs);
  onTestFinished(() => now.mockRestore());
  const follower = new Showing({
    repo,
    clock: { ...clock, now: () => clock.now() - self.setBackMs },
    pollMs: 100,
    report: (error) => self.reported.push(error),
    async stamps(ids) {
      self.asked.push(ids);
      return (await repo.revisions(ids)).map((revision) => ({ revision, missing: self.missing }));
    },
    ...options,
  });
  const write = async (note, id = "s") => {
    const session = await repo.open(id, { create: true });
    await session.setValue(NOTE, note);
    await session.close();
  };
  await write("first");
  return Object.assign(self, {
    follower,
    write,
    async poll(times = 1) {
      for (let polls = 0; polls < times; polls++) await clock.advance(100);
    },
    /** Gives all that a new follower hears: each note that it is shown, and why it is ended. */
    follow(more = {}, id = "s") {
      const heard = [];
      follower.session(id).follow({
        look: async ({ session }) => void heard.push(await session.getValue(NOTE)),
        end: (reason) => heard.push(reason),
        ...more,
      });
      return heard;
    },
    async attach() {
      const session = await repo.open("s");
      const { harness } = await AgentHarness.create({ session, models: scriptedModels(obedient) });
      await follower.attach(harness);
      return harness;
    },
  });
}

test("a session is shown once for each change, and again when what it lacks changes", async () => {
  const store = await following();
  const lacks = [];
  const heard = store.follow();
  store.follow({ look: async ({ missing }) => void lacks.push(missing) });
  await store.poll(2);
  await store.write("second");
  await store.poll(2);
  store.missing = [{ tools: ["pay"] }];
  await store.poll(2);
  expect(heard).toEqual(["first", "second", "second"]);
  expect([lacks, store.site.viewed.length]).toEqual([[undefined, undefined, store.missing], 3]);
});

test("what a first follower has read is not shown to it again", async () => {
  const { follower, follow, poll } = await following();
  const heard = await follower.session("s").read(async () => follow());
  await poll(2);
  expect(heard).toEqual([]);
});

test("one follower's read hides no change from another", async () => {
  const { follower, follow, poll, write } = await following();
  const heard = follow();
  await poll();
  await write("second");
  await follower.session("s").read(async () => {});
  await poll();
  expect(heard).toEqual(["first", "second"]);
});

test("a session in which only a result is awaited is polled less often, and one that is mirrored never", async () => {
  const store = await following({ resultPollMs: 300 });
  for (const id of ["awaited", "mirrored"]) await store.write("first", id);
  store.follow();
  store.follow({ isMirrored: true });
  store.follow({ runEnded() {} }, "awaited");
  store.follow({ isMirrored: true }, "mirrored");
  await store.poll(5);
  const [both, one] = [["s", "awaited"], ["s"]];
  expect(store.asked.splice(0)).toEqual([both, one, one, both, one]);
  store.setBackMs = 60_000;
  await store.poll(2);
  expect(store.asked).toEqual([both, one]);
});

test("a session that is slow to show is shown less often", async () => {
  const store = await following();
  const shownAt = [];
  const start = store.clock.now();
  store.follow({
    async look() {
      shownAt.push(store.clock.now() - start);
      store.elapsedMs += 60;
    },
  });
  for (let polls = 0; polls < 8; polls++) {
    await store.write(polls);
    await store.poll();
  }
  expect(shownAt).toEqual([100, 200, 500, 800]);
});

test("a session that runs here is read through its harness, and is polled again once that is released", async () => {
  const store = await following();
  const told = [];
  const look = async ({ harness }) => void told.push(harness ? "harness" : "view");
  store.follow({ look, runEnded: () => told.push("ended"), released: () => told.push("released") });
  const harness = await store.attach();
  await harness.prompt("hi");
  await store.follower.session("s").read(look);
  await store.follower.now("s", expect.unreachable);
  await store.poll();
  expect([told.splice(0), store.asked, store.site.viewed]).toEqual([["harness", "ended", "harness"], [], []]);
  await store.follower.release(harness);
  await store.poll();
  expect([told.splice(0), store.asked]).toEqual([["released"], [["s"]]]);
  await store.write("second");
  await store.poll();
  expect(told).toEqual(["view"]);
});

test("after a harness that has stopped, its followers are shown what was stored", async () => {
  const { follower, follow, attach, poll } = await following();
  const heard = follow();
  const harness = await attach();
  await harness.close();
  await follower.release(harness);
  await poll(2);
  expect(heard).toEqual(["first", "first"]);
});

test("a subclass can have a session shown now, or by the next poll, though it has not changed", async () => {
  const { follower, follow, poll } = await following();
  const heard = follow();
  await follower.now("s", async () => void heard.push("prepared"));
  await poll();
  expect(heard.splice(0)).toEqual(["prepared", "first"]);
  for (const id of ["s", "unknown"]) follower.again(id);
  await poll(2);
  expect(heard).toEqual(["first"]);
});

test.each([
  ["an outage", OUTAGE, {}],
  ["a fault", HarnessFault.from(new Error("full")), {}],
  ["what its owner calls transient", new Error("busy"), { isTransient: () => true }],
])("%s is ridden out, and reported once each time", async (_, error, options) => {
  const { site, follow, poll, reported } = await following(options);
  const heard = follow();
  for (let outages = 0; outages < 2; outages++) {
    const failing = vi.spyOn(site.store, "revisions").mockRejectedValue(error);
    await poll(2);
    failing.mockRestore();
    await poll(2);
  }
  expect(reported).toEqual([error, error]);
  expect(heard).toEqual(["first", "first"]);
});

test("a look that fails for good ends only its own follower", async () => {
  const { follow, poll, reported } = await following();
  const error = new Error("damaged");
  const [failing, other] = [follow({ look: () => Promise.reject(error) }), follow()];
  await poll();
  expect([failing, other, reported]).toEqual([[error], ["first"], []]);
});

test("a delete ends the followers of that session alone", async () => {
  const { follower, follow } = await following();
  const heard = [follow(), follow({}, "other")];
  for (const id of ["s", "unknown"]) follower.deleted(id);
  expect(heard).toEqual([[new SessionNotFound("s", "deleted")], []]);
});

test("reads that wait together share a view, and each has its own outcome", async () => {
  const { follower, site } = await following();
  const error = new Error("mine");
  const jobs = [() => Promise.reject(error), ({ session }) => session.getValue(NOTE)];
  expect(await Promise.allSettled(jobs.map((job) => follower.session("s").read(job)))).toEqual([
    { status: "rejected", reason: error },
    { status: "fulfilled", value: "first" },
  ]);
  expect(site.viewed).toEqual(["s"]);
  await expect(follower.session("none").read(expect.unreachable)).rejects.toThrow(SessionNotFound);
});

test("sixteen views are open at most, and polls take only half of them", async () => {
  const { follower, follow, write, poll, site, clock } = await following();
  const held = gate();
  for (const id of "abcdefghij") {
    await write("first", id);
    await write("first", `read-${id}`);
    follow({ look: () => held }, id);
  }
  await poll();
  expect(site.viewed).toHaveLength(8);
  const reads = Array.from("abcdefghij", (id) => follower.session(`read-${id}`).read(() => held));
  await clock.advance(0);
  expect(site.viewed).toHaveLength(16);
  held.resolve();
  await Promise.all(reads);
});

test("close lets a read finish, ends each follower and any that comes later, and leaves no timer", async () => {
  const { follower, follow, clock, asked } = await following();
  const [heard, held] = [follow(), gate()];
  const read = follower.session("s").read(() => held);
  const closed = follower.close(CLOSED);
  await clock.advance(0);
  expect(heard).toEqual([]);
  held.resolve("read");
  await closed;
  const late = follow();
  await expect(follower.watch("s", "main")).rejects.toBe(CLOSED);
  expect([await read, heard, late, clock.timers, asked]).toEqual(["read", [CLOSED], [CLOSED], [], []]);
});

test("polls again two seconds after an outage that has held up two polls in a row", async () => {
  let [stallMs, polls] = [20_000, 0];
  const site = await following({
    async stamps() {
      polls++;
      site.elapsedMs += stallMs;
      return [{ revision: 0 }];
    },
  });
  site.follow();
  await site.poll(2);
  stallMs = 0;
  await site.poll(19);
  expect(polls).toBe(2);
  await site.poll();
  expect(polls).toBe(3);
});
