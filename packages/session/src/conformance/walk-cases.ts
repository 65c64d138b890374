import { value } from "../addresses.ts";
import { BACKGROUND_CONTEXT } from "../context.ts";
import { WALK_PAGE } from "../pages.ts";
import type { BranchQuery } from "../storage.ts";
import { write } from "../writes.ts";
import { refuses, same, show } from "./expect.ts";
import type { Cases } from "./fixture.ts";
import { AWKWARD_NAMES, addEntry, all, ids, LOG, range, usage } from "./samples.ts";

const text = (bytes: number) => "x".repeat(bytes);

/** Pages that are bounded in bytes, and the walks that are made of them. */
export const walkCases: Cases = {
  async "a page ends with the item that reaches maxBytes"(fixture) {
    const session = await fixture.session();
    const large = text(10_000);
    await session.commit(
      range(5).flatMap((index) => [
        addEntry(`e${index}`, index ? `e${index - 1}` : null, "message", large),
        write.usage({ ...usage(`u${index}`), details: large }),
        write.append(LOG, large),
        write.set(value("app", `k${index}`), large),
      ]),
    );
    const context = BACKGROUND_CONTEXT;
    const storage = await fixture.storage(session.id);
    try {
      for (const [bounds, count] of [
        [{ maxBytes: 1 }, 1],
        [{ maxBytes: 25_000 }, 3],
        [{ maxBytes: 25_000, limit: 2 }, 2],
        [{ maxBytes: 100_000 }, 5],
      ] as const) {
        const pages = {
          scanBranch: await storage.scanBranch({ from: "e4", ...bounds }, context),
          scanEntries: await storage.scanEntries(bounds, context),
          readUsage: await storage.readUsage(bounds, context),
          readList: await storage.readList(LOG.namespace, LOG.key, bounds, context),
          pageValues: await storage.pageValues?.("app", "k", bounds, context),
        };
        for (const [name, page] of Object.entries(pages)) {
          if (page) same(page.length, count, `the length of ${name} with ${show(bounds)}`);
        }
      }
    } finally {
      await storage.close(context);
    }
  },

  async "a walk gives what a scan does, across pages that are cut by count and by bytes"(fixture) {
    const session = await fixture.session();
    const count = WALK_PAGE.limit + 30;
    const body = (index: number) => text(index === 8 || index === 12 ? WALK_PAGE.maxBytes : 1);
    await session.commit(
      range(count).flatMap((index) => [
        addEntry(
          `e${index}`,
          index ? `e${index - 1}` : null,
          index === 8 ? "compaction" : "message",
          body(index),
        ),
        addEntry(`side${index}`, `e${index}`, "custom"),
        write.usage(usage(`u${index}`)),
        write.append(LOG, body(index)),
      ]),
    );
    const from = `e${count - 1}`;
    const queries: Partial<BranchQuery>[] = [
      {},
      { stopAtType: "compaction" },
      { stopAtId: "e12" },
      { type: "compaction" },
      { type: "message", stopAtType: "compaction" },
      { type: "custom" },
      { limit: 0 },
      { limit: count - 10 },
    ];
    for (const order of ["newestFirst", "oldestFirst"] as const) {
      for (const query of queries.map((fields) => ({ from, order, ...fields }))) {
        same(ids(await all(session.walkBranch(query))), ids(await session.scanBranch(query)), show(query));
      }
      await refuses(all(session.walkBranch({ from: "absent", order })), "EntryNotFound");
    }
    same(await all(session.walkEntries()), await session.scanEntries(), "entries");
    same(await all(session.walkList(LOG)), await session.readList(LOG), "the list");
    same(await all(session.walkUsage()), await session.readUsage(), "usage");
  },

  async "values with short ASCII keys are walked in order"(fixture) {
    const session = await fixture.session();
    const keys = Array.from({ length: 600 }, (_, index) => `k/${(index * 7) % 600}/-_aZ`);
    await session.commit(keys.map((key) => write.set(value("app", key), 0)));
    const walked = await all(session.walkValues(value("app", "k/")));
    same(
      walked.map(({ key }) => key),
      keys.sort(),
      "the keys",
    );
  },

  async "values come once each, whichever key a page ends at"(fixture) {
    const session = await fixture.session();
    const keys = ["", ...AWKWARD_NAMES];
    await session.commit(keys.map((key) => write.set(value("app", key), key)));
    const bySeq = <T extends { seq: number }>(found: T[]) => found.sort((a, b) => a.seq - b.seq);
    const storage = await fixture.storage(session.id);
    try {
      for (const prefix of ["", "a", "a\0", "\ud83d", "absent"]) {
        const expected = bySeq(await session.scanValues(value("app", prefix)));
        same(
          bySeq(await all(session.walkValues(value("app", prefix)))),
          expected,
          `a walk of ${show(prefix)}`,
        );
        if (!storage.pageValues) continue;
        const found: typeof expected = [];
        // A cursor that is ignored would never end the loop.
        while (found.length <= keys.length) {
          const page = { cursor: found.at(-1)?.key, limit: 1 };
          const [next] = await storage.pageValues("app", prefix, page, BACKGROUND_CONTEXT);
          if (!next) break;
          found.push(next);
        }
        same(bySeq(found), expected, `the pages of ${show(prefix)}`);
      }
    } finally {
      await storage.close(BACKGROUND_CONTEXT);
    }
  },
};
