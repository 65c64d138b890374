import { value } from "../addresses.ts";
import { BACKGROUND_CONTEXT, withAbortSignal } from "../context.ts";
import { deepFreeze } from "../json.ts";
import { type Write, write } from "../writes.ts";
import { refuses, same } from "./expect.ts";
import type { Cases, Fixture } from "./fixture.ts";
import {
  addEntry,
  COLOUR,
  entry,
  exported,
  ids,
  LOG,
  oneOfEach,
  pendingWork,
  range,
  usage,
} from "./samples.ts";

/** What a commit stores, and what it refuses. */
export const commitCases: Cases = {
  async "a new session is empty"(fixture) {
    await fixture.everyView(await fixture.session(), async (session) => {
      same(session.lastSeq, 0, "lastSeq");
      same(await session.getEntry("a"), undefined, "getEntry");
      same(await session.scanEntries(), [], "scanEntries");
      same(await session.getValue(COLOUR), undefined, "getValue");
      same(await session.scanValues(COLOUR), [], "scanValues");
      same(await session.readList(LOG), [], "readList");
      same(await session.readUsage(), [], "readUsage");
    });
  },

  async "each write takes the next seq, also a delete, also after reopening"(fixture) {
    const writer = await fixture.session();
    await writer.commit(oneOfEach("a"));
    await writer.commit([write.delete(value("absent")), write.deleteList(LOG), write.append(LOG, 7)]);
    await writer.commit([write.set(value("gone"), 8), write.delete(value("gone"))]);
    const reopened = await fixture.everyView(writer, async (session) => {
      same(session.lastSeq, 9, "lastSeq");
      same(await session.getEntry("a"), { ...entry("a", null), seq: 1 }, "getEntry");
      same(await session.readUsage(), [{ ...usage("a"), seq: 2 }], "readUsage");
      same(await session.scanValues(COLOUR), [{ key: COLOUR.key, seq: 3, value: "a" }], "scanValues");
      same(await session.readList(LOG), [{ seq: 7, value: 7 }], "readList");
    });
    await reopened.commit([addEntry("b", "a")]);
    same((await reopened.getEntry("b"))?.seq, 10, "the seq after reopening");
  },

  async "the writes of one commit apply in order"(fixture) {
    const writer = await fixture.session();
    await writer.commit([
      ...oneOfEach("a"),
      write.delete(COLOUR),
      write.deleteList(LOG),
      ...oneOfEach("b", "a"),
      ...oneOfEach("c", "b"),
    ]);
    await fixture.everyView(writer, async (session) => {
      same(ids(await session.scanBranch({ from: "c" })), ["c", "b", "a"], "scanBranch");
      same(await session.getValue(COLOUR), "c", "getValue");
      const items = await session.readList(LOG);
      same(
        items.map((item) => item.value),
        ["b", "c"],
        "readList",
      );
    });
  },

  "an entry id that exists refuses the whole commit": (fixture) => checkRefusal(fixture, addEntry("a", null)),
  "an entry id given twice refuses the whole commit": (fixture) => checkRefusal(fixture, addEntry("b", "a")),
  "a usage id that exists refuses the whole commit": (fixture) =>
    checkRefusal(fixture, write.usage(usage("a"))),
  "a usage id given twice refuses the whole commit": (fixture) =>
    checkRefusal(fixture, write.usage(usage("b"))),
  "a missing parent refuses the whole commit": (fixture) => checkRefusal(fixture, addEntry("x", "absent")),
  "an entry cannot be its own parent": (fixture) => checkRefusal(fixture, addEntry("x", "x")),
  "a parent cannot follow its child": (fixture) =>
    checkRefusal(fixture, addEntry("x", "y"), addEntry("y", null)),

  async "ids stay taken after reopening"(fixture) {
    await (await fixture.session()).commit(oneOfEach("a"));
    const session = await (await fixture.reconnect()).open("s");
    await refuses(session.commit([addEntry("a", null)]), "CommitRefused");
    await refuses(session.commit([write.usage(usage("a"))]), "CommitRefused");
  },

  async "a commit has left its connection when it resolves, with no sync or close"(fixture) {
    const writer = await fixture.session();
    await writer.mutate((commit) => commit(deepFreeze(oneOfEach("a")), BACKGROUND_CONTEXT));
    same((await exported(await fixture.connect(), "s")).length, 4, "records seen from another connection");
  },

  async "cancelling the caller does not interrupt a commit"(fixture) {
    const writer = await fixture.session();
    const controller = new AbortController();
    await writer.mutate((commit) => {
      const committing = commit(deepFreeze(oneOfEach("a")), withAbortSignal(controller.signal));
      controller.abort();
      return committing;
    });
    await fixture.everyView(writer, async (session) => same(session.lastSeq, 4, "lastSeq"));
  },

  async "reads and syncs that overlap commits see each whole or not at all"(fixture) {
    const writer = await fixture.session();
    const pair = (round: number) => ["x", "y"].map((key) => write.set(value("pair", key), round));
    await writer.commit(pair(0));
    const commits = Promise.all(range(30).map((round) => writer.commit(pair(round + 1))));
    const reads = async () => {
      for (const _ of range(60)) {
        const [x, y] = await writer.scanValues(value("pair"));
        same([x?.key, y?.key, y?.value], ["x", "y", x?.value], "two values of one commit");
      }
    };
    await Promise.all([commits, reads()]);
    same(await writer.getValue(value("pair", "y")), 30, "the last value");
  },

  async "sessions that commit at once share nothing"(fixture) {
    const repo = await fixture.connect();
    const sessions = await Promise.all(range(8).map((index) => repo.create({ id: `s${index}` })));
    await Promise.all(
      sessions.map(async (session) => {
        await session.commit([...oneOfEach("shared"), ...oneOfEach(session.id, "shared")]);
        if (session.id === "s0") await session.commit([write.delete(COLOUR), write.deleteList(LOG)]);
      }),
    );
    for (const session of sessions.slice(1)) {
      same(session.lastSeq, 8, "lastSeq");
      same(ids(await session.scanEntries()), ["shared", session.id], "scanEntries");
      same(ids(await session.readUsage()), ["shared", session.id], "readUsage");
      same(await session.getValue(COLOUR), session.id, "getValue");
      same((await session.readList(LOG)).length, 2, "list items");
      same(await session.getEntry("s0"), undefined, "another session's entry");
      await refuses(session.commit([addEntry("x", "s0")]), "CommitRefused");
    }
  },
};

/** The bad writes come last, after every kind of good one. Nothing may remain, and the session goes on. */
async function checkRefusal(fixture: Fixture, ...bad: Write[]): Promise<void> {
  const repo = await fixture.connect();
  const writer = await repo.create({ id: "s" });
  await writer.commit(oneOfEach("a"));
  const before = await exported(repo, "s");
  const good = [
    write.deleteList(LOG),
    write.delete(COLOUR),
    write.set(pendingWork(), 1),
    ...oneOfEach("b", "a"),
  ];
  await refuses(writer.commit([...good, ...bad]), "CommitRefused");

  same(writer.lastSeq, 4, "lastSeq");
  same(await writer.getEntry("b"), undefined, "the refused entry");
  same(await writer.getValue(COLOUR), "a", "the value");
  same(await writer.readList(LOG), [{ seq: 4, value: "a" }], "the list");
  same(await repo.list({ pending: true }), [], "pending sessions");
  same(await exported(repo, "s"), before, "the session");

  await writer.commit(oneOfEach("b", "a"));
  await fixture.everyView(writer, async (session) => {
    same(session.lastSeq, 8, "lastSeq after the next commit");
    same(ids(await session.scanEntries()), ["a", "b"], "entries after the next commit");
  });
}
