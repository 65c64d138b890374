import { setImmediate } from "node:timers/promises";
import { BACKGROUND_CONTEXT, list, memoryRepo, Repo, value, withAbortSignal, write } from "@keelson/session";
import { describe, expect, test, vi } from "vitest";
import { gate, withStorage } from "./wrap.ts";

const COUNT = value("app", "count");
const open = (change = () => ({})) => new Repo(withStorage(change)).create({ id: "s" });
const unsynced = (session, count) =>
  session.mutate((commit) => commit([write.set(COUNT, count)], BACKGROUND_CONTEXT));
const nested = (depth) => JSON.parse("[".repeat(depth) + "]".repeat(depth));

describe("the mutation line", () => {
  test("runs jobs alone and in order, so no update is lost", async () => {
    const session = await open();
    const increment = () =>
      session.mutate(async (commit) => {
        const count = (await session.getValue(COUNT)) ?? 0;
        await setImmediate();
        await commit([write.set(COUNT, count + 1)], BACKGROUND_CONTEXT);
        return count;
      });
    expect(await Promise.all([increment(), increment(), increment()])).toEqual([0, 1, 2]);
  });

  test("goes on after a job throws", async () => {
    const session = await open();
    const failing = session.mutate(() => Promise.reject(new Error("job")));
    const next = session.setValue(COUNT, 1);
    await expect(failing).rejects.toThrow("job");
    await next;
    expect(await session.getValue(COUNT)).toBe(1);
  });

  test("is finished and synced by close, which then refuses every call", async () => {
    const calls = [];
    const session = await open((storage) => ({
      sync: async () => calls.push(`sync ${storage.lastSeq}`),
      close: async () => calls.push("close"),
    }));
    const held = gate();
    const jobs = [session.mutate(() => held.promise), unsynced(session, 1)];
    const closing = session.close();
    await expect(session.setValue(COUNT, 2)).rejects.toMatchObject({ name: "Closed" });
    held.resolve();
    await Promise.all([...jobs, closing, session.close()]);
    expect(calls).toEqual(["sync 1", "close"]);
    await expect(session.getValue(COUNT)).rejects.toMatchObject({ name: "Closed" });
  });
});

describe("sync", () => {
  test("is shared by commits that wait together, and skipped when nothing is new", async () => {
    const sync = vi.fn(async () => {});
    const session = await open(() => ({ sync }));
    await Promise.all(Array.from({ length: 50 }, (_, count) => session.setValue(COUNT, count)));
    await session.sync();
    await session.commit([]);
    expect(sync).toHaveBeenCalledTimes(1);
  });

  test("that is under way neither holds the line nor answers for a later commit", async () => {
    const flushes = [];
    const session = await open(() => ({ sync: () => flushes[flushes.push(gate()) - 1].promise }));
    const first = session.setValue(COUNT, 1);
    await setImmediate();
    const done = vi.fn();
    const second = session.setValue(COUNT, 2).then(done);
    await setImmediate();
    expect(session.lastSeq).toBe(2);
    flushes[0].resolve();
    await first;
    await setImmediate();
    expect(done).not.toHaveBeenCalled();
    flushes[1].resolve();
    await second;
  });

  test("that failed is never retried, and close still frees the session", async () => {
    const failure = new Error("EIO");
    const sync = vi.fn(async () => {}).mockRejectedValueOnce(failure);
    const repo = new Repo(withStorage(() => ({ sync })));
    const session = await repo.create({ id: "s" });
    await expect(session.setValue(COUNT, 1)).rejects.toBe(failure);
    await expect(session.sync()).rejects.toBe(failure);
    await expect(session.setValue(COUNT, 2)).rejects.toBe(failure);
    await session.close();
    expect(sync).toHaveBeenCalledTimes(1);
    expect(await (await repo.open("s")).getValue(COUNT)).toBe(1);
  });
});

test("after a commit of unknown outcome, the backend gets no call but close", async () => {
  const failure = new Error("connection lost");
  const spies = { commit: vi.fn().mockRejectedValue(failure), sync: vi.fn(), getValue: vi.fn() };
  const session = await open(() => spies);
  await expect(session.setValue(COUNT, 1)).rejects.toBe(failure);
  await expect(session.setValue(COUNT, 2)).rejects.toBe(failure);
  await expect(session.getValue(COUNT)).rejects.toBe(failure);
  await session.close();
  expect(Object.values(spies).map((spy) => spy.mock.calls.length)).toEqual([1, 0, 0]);
});

describe("data", () => {
  test("is copied on the way in as JSON would, and frozen on the way out", async () => {
    const session = await open();
    const data = { at: new Date(0), absent: undefined, numbers: [-0, undefined] };
    const setting = session.setValue(COUNT, data);
    data.numbers.push(1);
    await setting;
    const stored = await session.getValue(COUNT);
    expect(stored).toStrictEqual({ at: "1970-01-01T00:00:00.000Z", numbers: [0, null] });
    expect(() => stored.numbers.push(2)).toThrow(TypeError);
  });

  const cycle = {};
  cycle.self = cycle;
  test.each([
    ["a BigInt", () => 1n, /BigInt/],
    ["a cycle", () => cycle, /circular/],
    ["undefined", () => undefined, /is undefined/],
    ["257 levels", () => nested(257), /nested over 256/],
    ["over 64 MiB in UTF-8", () => "\u20ac".repeat(22_400_000), /over 64 MiB/],
  ])("with %s refuses the whole commit, and the session goes on", async (_, make, message) => {
    const session = await open();
    const committing = session.commit([write.append(list("app"), 1), write.set(COUNT, make())]);
    await expect(committing).rejects.toMatchObject({
      name: "InvalidInput",
      message: expect.stringMatching(message),
    });
    await session.setValue(COUNT, nested(256));
    expect(session.lastSeq).toBe(1);
  });

  test.each([
    (session) => session.commit([null]),
    (session) => session.commit([{ type: "update" }]),
    (session) => session.commit([write.entry({ id: "a", type: "message" })]),
    (session) => session.commit([write.entry({ id: "a", parentId: null, type: "note" })]),
    (session) => session.commit([write.entry({ id: "a", parentId: null, type: "custom" })]),
    (session) => session.setValue(value(""), 1),
    (session) => session.getValue("app"),
    (session) => session.scanValues(value("app", 1)),
    (session) => session.getEntry(undefined),
    (session) => session.scanBranch({ from: null }),
    (session) => session.scanBranch({ from: "a", cursor: 1 }),
    (session) => session.scanEntries({ limit: -1 }),
    (session) => session.readUsage({ cursor: "1" }),
    (session) => session.readList(list("app"), { limit: 1.5 }),
  ])("of the wrong shape is refused before a backend sees it: %s", async (call) => {
    await expect(call(await open())).rejects.toMatchObject({ name: "InvalidInput" });
  });
});

test("an aborted Context refuses a commit before it writes", async () => {
  const session = await memoryRepo().create();
  await expect(session.setValue(COUNT, 1, withAbortSignal(AbortSignal.abort("left")))).rejects.toBe("left");
  expect(session.lastSeq).toBe(0);
});
