import { BACKGROUND_CONTEXT, memoryStore, SessionInUse } from "@keelson/session";
import { conformance } from "@keelson/session/conformance";
import { expect, test } from "vitest";
import { override, withStorage } from "./wrap.ts";

const storage = (change) => (store) => withStorage(change, store);
const whole = (change) => (store) => override(store, change(store));
const rewrite = (change) => storage((s) => ({ commit: (writes) => s.commit(writes.map(change)) }));
const branch = (change) => storage((s) => ({ scanBranch: (query) => s.scanBranch({ ...query, ...change }) }));
const renamed = (rename) => whole((store) => ({ open: (id, mode) => store.open(rename(id), mode) }));
const mapText = (data, change) =>
  JSON.parse(JSON.stringify(data), (_, part) => (typeof part === "string" ? change(part) : part));
const reverseFields = (data) =>
  JSON.parse(JSON.stringify(data), (_, part) =>
    part?.constructor === Object ? Object.fromEntries(Object.entries(part).reverse()) : part,
  );
const commitsHalf = storage((s) => ({
  async commit(writes) {
    for (const one of writes) await s.commit([one]);
  },
}));

const index = (change) =>
  whole((store) => ({ scanIndex: (query) => store.scanIndex({ ...query, ...change }) }));
/** Gives the right answer, but reads with `readAll` first. */
const wasteful = (method, readAll) =>
  storage((s) => ({
    async [method](...args) {
      await readAll(s, ...args);
      return s[method](...args);
    },
  }));

/** Each fault, the test that must catch it, and how to put it into a sound store. */
const FAULTS = [
  ["keeps half of a refused commit", "a missing parent refuses", commitsHalf],
  ["shows half of a commit to a read", "overlap commits", commitsHalf],
  ["keeps half of a commit, in random calls", "seed 1", commitsHalf],
  [
    "ignores a refusal",
    "entry id that exists",
    storage((s) => ({ commit: (w) => s.commit(w).catch(() => {}) })),
  ],
  [
    "gives a delete no seq",
    "next seq",
    storage((s) => ({ commit: (writes) => s.commit(writes.filter((one) => one.type !== "delete")) })),
  ],
  [
    "applies writes backwards",
    "apply in order",
    storage((s) => ({ commit: (w) => s.commit(w.toReversed()) })),
  ],
  [
    "buffers commits until a sync",
    "has left its connection",
    storage((s) => {
      const buffer = [];
      return { commit: async (writes) => buffer.push(...writes), sync: () => s.commit(buffer.splice(0)) };
    }),
  ],
  [
    "drops a commit whose caller left",
    "does not interrupt",
    storage((s) => ({
      async commit(writes, context) {
        await Promise.resolve();
        if (!context.abortSignal?.aborted) await s.commit(writes);
      },
    })),
  ],
  [
    "mixes up values and lists",
    "own address",
    rewrite((w) => (w.type === "deleteList" ? { ...w, type: "delete" } : w)),
  ],
  [
    "takes null for absent",
    "JSON reads back",
    rewrite((w) => (w.value === null ? { ...w, type: "delete" } : w)),
  ],
  ["reorders JSON fields", "fields in order", rewrite(reverseFields)],
  ["cuts text at NUL", "a key or a namespace", rewrite((w) => mapText(w, (text) => text.split("\0")[0]))],
  [
    "mends lone surrogates",
    "a key or a namespace",
    rewrite((w) => mapText(w, (text) => text.toWellFormed())),
  ],
  ["cuts long text", "megabytes", rewrite((w) => mapText(w, (text) => text.slice(0, 65_535)))],
  ["folds the case of ids", "a session id", renamed((id) => id.toLowerCase())],
  ["cuts long ids", "a session id", renamed((id) => id.slice(0, 255))],
  [
    "sorts keys by UTF-16 unit",
    "a key or a namespace",
    storage((s) => ({
      scanValues: async (...args) => (await s.scanValues(...args)).sort((a, b) => (a.key < b.key ? -1 : 1)),
    })),
  ],
  [
    "reads % as a wildcard",
    "a key or a namespace",
    storage((s) => ({
      scanValues: (namespace, prefix) => s.scanValues(namespace, prefix.replace(/%$/, "")),
    })),
  ],
  [
    "repeats the cursor's item",
    "page by seq",
    storage((s) => ({ readUsage: (page) => s.readUsage({ ...page, cursor: (page.cursor ?? 0) - 1 }) })),
  ],
  [
    "caps a read",
    "no hidden limit",
    storage((s) => ({ scanEntries: (page) => s.scanEntries({ ...page, limit: page.limit ?? 1000 }) })),
  ],
  ["walks past a stop", "includes its stop", branch({ stopAtType: undefined })],
  ["walks past a stop, in random calls", "seed 1", branch({ stopAtType: undefined })],
  ["ignores a filter", "a filter hides", branch({ customType: undefined })],
  ["ignores a branch cursor", "pages in both orders", branch({ cursor: undefined })],
  [
    "lets a second writer in",
    "second writer",
    whole((store) => ({
      open: (id, mode) =>
        store
          .open(id, mode)
          .catch((error) => (error instanceof SessionInUse ? store.open(id, "read") : Promise.reject(error))),
    })),
  ],
  ["never unlocks", "take turns", storage(() => ({ close: async () => {} }))],
  [
    "shows a reader later commits",
    "view never changes",
    (store) => {
      let writer: unknown;
      return withStorage((s, mode) => {
        if (mode !== "read") writer = s;
        return { getValue: (...args) => (writer ?? s).getValue(...args) };
      }, store);
    },
  ],
  [
    "makes what it should only open",
    "missing session",
    whole((store) => ({ open: (id) => store.open(id, "create") })),
  ],
  ["does not delete", "a delete leaves nothing", whole(() => ({ delete: async () => {} }))],
  [
    "ignores pending",
    "pending exactly",
    whole((store) => ({ list: (q) => store.list({ ...q, pending: undefined }) })),
  ],
  [
    "pages before it filters",
    "list filters",
    whole((store) => ({
      list: async ({ pending, ...query }) =>
        (await store.list(query)).filter((info) => pending === undefined || info.pending === pending),
    })),
  ],
  [
    "leaves lists out of a dump",
    "live records",
    storage((s) => ({
      async *dump() {
        for await (const record of s.dump()) if (record.type !== "append") yield record;
      },
    })),
  ],
  ["ignores an upper bound of the index", "bounds, orders", index({ before: undefined })],
  ["scans the index one way only", "bounds, orders", index({ order: undefined })],
  [
    "caps an index scan",
    "thousands of rows",
    whole((store) => ({ scanIndex: (q) => store.scanIndex({ ...q, limit: q.limit ?? 1000 }) })),
  ],
  [
    "pages the index by key alone",
    "bounds, orders",
    whole((store) => ({
      scanIndex: (q) => store.scanIndex({ ...q, cursor: q.cursor && { key: q.cursor.key, sessionId: "~" } }),
    })),
  ],
  [
    "sorts the index by UTF-16 unit",
    "a row's key",
    whole((store) => ({
      scanIndex: async (q) =>
        (await store.scanIndex(q)).sort((a, b) => Number(a.key > b.key) - Number(a.key < b.key)),
    })),
  ],
  [
    "sees only its own connection's rows",
    "rows follow each commit",
    (store) => {
      const opened = new Set();
      return override(store, {
        open: (id, mode) => opened.add(id) && store.open(id, mode),
        scanIndex: async (q) => (await store.scanIndex(q)).filter(({ sessionId }) => opened.has(sessionId)),
      });
    },
  ],
  [
    "keeps the rows of a deleted session",
    "rows go with their session",
    whole((store) => {
      const left = [];
      return {
        async delete(id) {
          left.push(...(await store.scanIndex({})).filter(({ sessionId }) => sessionId === id));
          await store.delete(id);
        },
        scanIndex: async (q) => [...left, ...(await store.scanIndex(q))],
      };
    }),
  ],
  [
    "gives a revision that stays the same",
    "a revision changes",
    whole((store) => ({
      revisions: async (ids) =>
        (await store.revisions(ids)).map((found) => (found === undefined ? found : 1)),
    })),
  ],
  [
    "reads the whole history for a branch scan",
    "a branch scan reads only",
    wasteful("scanBranch", (s) => s.scanEntries({})),
  ],
  [
    "walks to the root before it applies a stop",
    "a branch scan reads only",
    wasteful("scanBranch", (s, { from, stopAtType }) => stopAtType && s.scanBranch({ from })),
  ],
  [
    "reads every entry for a page of them",
    "a branch scan reads only",
    wasteful("scanEntries", (s) => s.scanEntries({})),
  ],
  [
    "reads the whole namespace for a value scan",
    "a value scan reads only",
    wasteful("scanValues", (s, namespace) => s.scanValues(namespace, "")),
  ],
  [
    "reads the whole list for a page",
    "only for its page",
    wasteful("readList", (s, namespace, key) => s.readList(namespace, key, {})),
  ],
  [
    "reads all of an index's range for a page",
    "an index scan reads only",
    whole((store) => ({ scanIndex: async ({ limit, ...q }) => (await store.scanIndex(q)).slice(0, limit) })),
  ],
  ...["a failed import leaves nothing", "unseen until it ends", "moves out and back"].map((caughtBy) => [
    "restores by plain commits",
    caughtBy,
    whole((store) => ({
      async restore(id, records) {
        const session = await store.open(id, "createNew", BACKGROUND_CONTEXT);
        try {
          for await (const record of records) await session.commit([record]);
        } finally {
          await session.close();
        }
      },
    })),
  ]),
];

function declare(backend) {
  const tests = [];
  conformance({ test: (name, run) => tests.push({ name, run }), backend });
  return tests;
}

function runOne(name, wrap) {
  const tests = declare(() => {
    const store = memoryStore();
    return { open: () => wrap(store) };
  }).filter((candidate) => candidate.name.includes(name));
  expect(tests).toHaveLength(1);
  return tests[0].run();
}

test.each(FAULTS)("a backend that %s fails the test of: %s", async (_, caughtBy, breakIt) => {
  await runOne(
    caughtBy,
    storage(() => ({})),
  );
  const failure = await runOne(caughtBy, breakIt).then(
    () => undefined,
    (error) => error,
  );
  // Not a TypeError, which would be a slip in the fault itself.
  expect(failure?.name).toMatch(/^(ConformanceFailure|CommitRefused|SessionInUse|SessionExists)$/);
});

test("a backend that forgets on close fails, and its store is still removed", async () => {
  let removed = 0;
  const tests = declare(() => ({ open: memoryStore, remove: () => removed++ }));
  await expect(tests.find(({ name }) => name.includes("after reopening")).run()).rejects.toThrow(
    "does not exist",
  );
  expect(removed).toBe(1);
});
