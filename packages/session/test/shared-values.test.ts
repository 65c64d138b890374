import { memoryRepo, memoryStore, Repo } from "@keelson/session";
import { expect, onTestFinished, test, vi } from "vitest";
import { gate } from "./wrap.ts";

const add = ([count = 0], now) => ({ result: count, set: [{ value: count + 1, expiresAt: now + 1000 }] });

/** A repo whose swaps first wait for `before`. */
function watched(before, store = memoryStore()) {
  const swap = async (...args) => {
    await before();
    return store.shared.swap(...args);
  };
  return new Repo({ ...store, shared: { read: store.shared.read, swap } });
}

test("the updates of a repo's sessions share swaps, and see each other in order", async () => {
  let swaps = 0;
  const repo = watched(() => swaps++);
  const sessions = [await repo.create(), await repo.create()];
  const order = Array.from({ length: 1000 }, (_, index) => index);
  expect(await Promise.all(order.map((index) => sessions[index % 2].updateShared(["k"], add)))).toEqual(
    order,
  );
  expect(swaps).toBe(5);
  expect(await repo.updateShared(["k"], (values) => ({ result: values }))).toEqual([1000]);
  expect(swaps).toBe(5);
});

test("an update that was overtaken decides again", async () => {
  const store = memoryStore();
  const overtakers = [new Repo(store), new Repo(store)];
  const repo = watched(() => overtakers.pop()?.updateShared(["k"], add), store);
  expect(await repo.updateShared(["k"], add)).toBe(2);
});

test("a process that loses every race has the others pause for it", async () => {
  const store = memoryStore();
  const fast = new Repo(store);
  const rivals = [];
  // A rival has a whole turn of the event loop before each of its swaps.
  const slow = watched(() => {
    if (rivals.length < 100) rivals.push(fast.updateShared(["k"], add));
    return new Promise(setImmediate);
  }, store);
  const count = await slow.updateShared(["k"], add);
  expect(count).toBeLessThan(12);
  const counts = [count, ...(await Promise.all(rivals))];
  expect(counts.sort((a, b) => a - b)).toEqual(counts.map((_, index) => index));
});

test("the claim of a process that has died lapses", async () => {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  const store = memoryStore();
  const rows = [{ key: "keelson.claim", version: "dead", expiresAt: Date.now() + 1000, json: "true" }];
  await store.shared.swap({ expected: [], rows, now: 0 });
  const counts = [];
  void new Repo(store).updateShared(["k"], add).then((count) => counts.push(count));
  await vi.advanceTimersByTimeAsync(990);
  expect(counts).toEqual([]);
  await vi.advanceTimersByTimeAsync(20);
  expect(counts).toEqual([0]);
});

test("values expire by the caller's clock, unless the store has its own", async () => {
  const store = memoryStore();
  const at = (time, repo = new Repo(store)) => repo.updateShared(["k"], add, { now: () => time });
  expect([await at(0), await at(999), await at(1999)]).toEqual([0, 1, 0]);
  const read = async (keys) => ({ ...(await store.shared.read(keys)), now: 2000 });
  expect(await at(1e9, new Repo({ ...store, shared: { ...store.shared, read } }))).toBe(1);
});

test("a swap that fails fails its updates, and the next is tried", async () => {
  const failures = [new Error("The disk is full")];
  const repo = watched(() => failures.length > 0 && Promise.reject(failures.pop()));
  await expect(repo.updateShared(["k"], add)).rejects.toThrow("The disk is full");
  expect(await repo.updateShared(["k"], add)).toBe(0);
});

test("a session's close waits for its updates, and takes no more", async () => {
  const held = gate();
  const session = await watched(() => held.promise).create();
  const order = [];
  const done = [session.updateShared(["k"], add), session.close()];
  done.forEach((promise, index) => void promise.then(() => order.push(index)));
  setImmediate(held.resolve);
  await Promise.all(done);
  expect(order).toEqual([0, 1]);
  await expect(session.updateShared(["k"], add)).rejects.toMatchObject({ name: "Closed" });
});

test.each([
  ["a repeated key", ["k", "k"], add, /once/],
  ["an empty key", [""], add, /non-empty/],
  ["no expiry", ["k"], () => ({ set: [{ value: 1 }] }), /expiresAt/],
  ["a value too many", [], add, /more values/],
  ["a large value", ["k"], () => ({ set: [{ value: "x".repeat(2 ** 20), expiresAt: 1 }] }), /over 1 MiB/],
])("%s is refused", async (_, keys, change, message) => {
  await expect(memoryRepo().updateShared(keys, change)).rejects.toThrow(message);
});

test("a backend without shared values says so", async () => {
  const session = await new Repo({ ...memoryStore(), shared: undefined }).create();
  expect(session.hasSharedValues).toBe(false);
  await expect(session.updateShared(["k"], add)).rejects.toThrow(/no shared values/);
});
