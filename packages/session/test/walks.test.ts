import { memoryRepo, Repo, value, write } from "@keelson/session";
import { expect, onTestFinished, test, vi } from "vitest";
import { withStorage } from "./wrap.ts";

async function all(items) {
  const found = [];
  for await (const item of items) found.push(item);
  return found;
}

/** A session with a chain of entries from e0, and a value for each. */
async function filled(repo, count, data = "") {
  const session = await repo.create({ id: "s" });
  const writes = Array.from({ length: count }, (_, index) => {
    const place = { id: `e${index}`, parentId: index ? `e${index - 1}` : null, timestamp: 1 };
    return [
      write.entry({ ...place, type: "custom", customType: "note", data }),
      write.set(value("app", place.id), index),
    ];
  });
  await session.commit(writes.flat());
  return session;
}

test("a backend that knows neither maxBytes nor pageValues is walked whole", async () => {
  const store = withStorage((storage) => ({
    scanBranch: ({ maxBytes: _, ...query }) => storage.scanBranch(query),
    scanEntries: ({ limit, cursor }) => storage.scanEntries({ limit, cursor }),
    pageValues: undefined,
  }));
  const session = await filled(new Repo(store), 1200, "x".repeat(5000));
  const entries = await session.scanEntries();
  expect(await all(session.walkEntries())).toEqual(entries);
  expect(await all(session.walkBranch({ from: "e1199", order: "oldestFirst" }))).toEqual(entries);
  expect(await all(session.walkValues(value("app")))).toHaveLength(1200);
});

test("a walk from the root reads each entry at most twice", async () => {
  let visited = 0;
  const store = withStorage((storage) => ({
    async scanBranch(query) {
      // A backend walks the whole branch to answer in this order.
      expect(query.order).not.toBe("oldestFirst");
      const page = await storage.scanBranch(query);
      visited += page.length;
      return page;
    },
  }));
  const session = await filled(new Repo(store), 5000);
  expect(await all(session.walkBranch({ from: "e4999", order: "oldestFirst" }))).toHaveLength(5000);
  expect(visited).toBeLessThanOrEqual(10_000);
});

test.each(["walk", "export"])(
  "other work gets a turn during each megabyte or so of a long %s",
  async (kind) => {
    const repo = await memoryRepo();
    const session = await filled(repo, 20, "x".repeat(2 ** 20));
    let turns = 0;
    let timer = setImmediate(function count() {
      turns++;
      timer = setImmediate(count);
    });
    await all(kind === "walk" ? session.walkEntries() : repo.export("s"));
    clearImmediate(timer);
    expect(turns).toBeGreaterThanOrEqual(19);
  },
);

test("fake timers do not stall a walk", async () => {
  const session = await filled(await memoryRepo(), 1200);
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  expect(await all(session.walkEntries())).toHaveLength(1200);
});

test("a scan refuses maxBytes, so that none is ever short, and a walk refuses a cursor", async () => {
  const session = await filled(await memoryRepo(), 2);
  await expect(session.scanEntries({ maxBytes: 1 })).rejects.toThrow('"maxBytes" is not an option');
  await expect(session.scanBranch({ from: "e1", maxBytes: 1 })).rejects.toThrow(
    '"maxBytes" is not an option',
  );
  expect(() => session.walkBranch({ from: "e1", cursor: "e1" })).toThrow("A walk takes no cursor");
});
