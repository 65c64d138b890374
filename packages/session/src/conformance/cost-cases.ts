// A read must cost what it gives, and not what is stored beside it. No backend shows its work, so each case makes one
// read on a little data and on a thousand times as much, and compares the fastest of many tries of each. A busy machine
// only ever adds time, and a slow one adds it to both. So a sound backend passes as soon as one try runs undisturbed,
// while one that goes through everything is many times too slow in every try.
import { list, value } from "../addresses.ts";
import type { Repo } from "../repo.ts";
import type { Session } from "../session.ts";
import { indexRow } from "../store-index.ts";
import { type Write, write } from "../writes.ts";
import { same } from "./expect.ts";
import type { Cases, Fixture } from "./fixture.ts";
import { addEntry, all, range, usage } from "./samples.ts";

const FEW = 20;
const MANY = 20_000;
const BATCH = 1000;
const PAGE = 3;
const MAX_RATIO = 5;
/** Until then the first tries, which compile code and fill caches, could make the small read look slow. */
const MIN_TRIES = 30;
const MAX_TRIES = 300;

/** Reads `PAGE` things from a session that has `size` of them. */
type Read = (session: Session, size: number, repo: Repo) => Promise<readonly unknown[]>;

const name = (index: number) => String(index).padStart(5, "0");

function costCase(make: (index: number) => Write[], reads: Record<string, Read>) {
  return async (fixture: Fixture) => {
    const fill = async (place: Fixture, size: number) => {
      const repo = await place.connect();
      const session = await repo.create({ id: "s" });
      const writes = range(size).flatMap(make);
      const neighbour = await repo.create({ id: "t" });
      await neighbour.commit(range(PAGE).map((index) => write.set(indexRow(`late/${index}`), index)));
      while (writes.length > 0) await session.commit(writes.splice(0, BATCH));
      return async (read: Read) => {
        const startedAt = performance.now();
        const found = await read(session, size, repo);
        const tookMs = performance.now() - startedAt;
        same(found.length, PAGE, "the size of the page");
        return tookMs;
      };
    };
    const [small, large] = [await fill(await fixture.another(), FEW), await fill(fixture, MANY)];
    for (const [what, read] of Object.entries(reads)) {
      let [smallMs, largeMs] = [Number.POSITIVE_INFINITY, Number.POSITIVE_INFINITY];
      const isCheap = () => largeMs <= MAX_RATIO * smallMs;
      for (let tries = 0; tries < MIN_TRIES || (tries < MAX_TRIES && !isCheap()); tries++) {
        smallMs = Math.min(smallMs, await small(read));
        largeMs = Math.min(largeMs, await large(read));
      }
      const verdict = isCheap() ? "about the same" : `${Math.round(largeMs / smallMs)} times as much`;
      same(verdict, "about the same", `the cost of ${what} among ${MANY}, against ${FEW}`);
    }
  };
}

const LOG = list<number>("app", "log");
const middle = (size: number) => ({ cursor: size / 2, limit: PAGE });
/** Keys come in groups of `PAGE` that share a prefix. */
const groupKey = (index: number) => `${name(Math.floor(index / PAGE))}/${index % PAGE}`;
const middleGroup = (size: number) => `${name(Math.floor(size / PAGE / 2))}/`;

/** What reads cost. */
export const costCases: Cases = {
  "a branch scan reads only as far as its limit or its stop": costCase(
    (index) => [
      addEntry(name(index), index ? name(index - 1) : null, index % 10 === 7 ? "compaction" : "message"),
    ],
    {
      "a branch's last entries": (session, size) => session.scanBranch({ from: name(size - 1), limit: PAGE }),
      "a branch's next page": (session, size) =>
        session.scanBranch({ from: name(size - 1), cursor: name(size / 2), limit: PAGE }),
      "a branch up to a compaction": (session, size) =>
        session.scanBranch({ from: name(size - 1), stopAtType: "compaction", order: "oldestFirst" }),
      "a branch up to an entry": (session, size) =>
        session.scanBranch({ from: name(size - 1), stopAtId: name(size - PAGE) }),
      "a branch after a cursor": (session, size) =>
        session.scanBranch({ from: name(size - 1), cursor: name(size - 1 - PAGE), order: "oldestFirst" }),
      "a page of entries": (session, size) => session.scanEntries(middle(size)),
    },
  ),

  "a value scan reads only its prefix": costCase(
    (index) => [write.set(value("app", groupKey(index)), index)],
    {
      "a value scan": (session, size) => session.scanValues(value("app", middleGroup(size))),
      "a walk of values": (session, size) => all(session.walkValues(value("app", middleGroup(size)))),
    },
  ),

  "a list or the ledger is read only for its page": costCase(
    (index) => [write.append(LOG, index), write.usage(usage(name(index)))],
    {
      "a page of a list": (session, size) => session.readList(LOG, middle(size)),
      "a page of usage": (session, size) => session.readUsage(middle(size)),
    },
  ),

  "an index scan reads only its page": costCase((index) => [write.set(indexRow(groupKey(index)), index)], {
    "the index's first page": (_, __, repo) => repo.scanIndex({ limit: PAGE }),
    "the index by prefix": (_, size, repo) => repo.scanIndex({ prefix: middleGroup(size) }),
    "the index before a key": (_, __, repo) => repo.scanIndex({ before: groupKey(PAGE) }),
    "the rows of a small session": (_, __, repo) => repo.scanIndex({ sessionPrefix: "t" }),
    "a session's rows by prefix": (_, size, repo) =>
      repo.scanIndex({ sessionPrefix: "s", prefix: middleGroup(size) }),
    "a session's next page of rows": (_, size, repo) =>
      repo.scanIndex({
        sessionPrefix: "",
        order: "descending",
        cursor: { key: middleGroup(size), sessionId: "s" },
        limit: PAGE,
      }),
    "the index's next page, descending": (_, size, repo) =>
      repo.scanIndex({
        order: "descending",
        cursor: { key: middleGroup(size), sessionId: "s" },
        limit: PAGE,
      }),
  }),
};
