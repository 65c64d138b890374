import { list, value } from "../addresses.ts";
import { BACKGROUND_CONTEXT } from "../context.ts";
import { Repo } from "../repo.ts";
import { PENDING_NAMESPACE } from "../reserved.ts";
import type { Session } from "../session.ts";
import type { SessionQuery } from "../session-info.ts";
import type { DeleteUnchanged } from "../storage.ts";
import { indexRow } from "../store-index.ts";
import { write } from "../writes.ts";
import { refuses, same, show } from "./expect.ts";
import { besideViews, type Cases } from "./fixture.ts";
import { COLOUR, exported, ids, LOG, oneOfEach, pendingWork, range } from "./samples.ts";

const CLOCK_SKEW_MS = 600_000;

/** Opening, locking, listing and deleting sessions. */
export const storeCases: Cases = {
  async "a missing session is refused, and not made"(fixture) {
    const repo = await fixture.connect();
    await refuses(repo.open("s"), "SessionNotFound");
    await refuses(repo.open("s", { readOnly: true }), "SessionNotFound");
    await refuses(repo.delete("s"), "SessionNotFound");
    same(await repo.list(), [], "list");
    await repo.create({ id: "s" });
  },

  async "creating never replaces a session"(fixture) {
    const repo = await fixture.connect();
    const first = await repo.open("s", { create: true });
    await first.commit(oneOfEach("a"));
    await refuses(repo.create({ id: "s" }), "SessionExists");
    await first.close();
    await refuses(repo.create({ id: "s" }), "SessionExists");
    same((await repo.open("s", { create: true })).lastSeq, 4, "lastSeq");
  },

  async "a second writer is refused until the first closes"(fixture) {
    const [here, there] = [await fixture.connect(), await fixture.connect()];
    const first = await here.create({ id: "s" });
    await (await here.open("s", { readOnly: true })).close();
    await (await here.create({ id: "other" })).close();
    // Twice, because neither a refusal nor the closes above may let go of the first writer's lock.
    for (const repo of [here, there, here, there]) {
      await refuses(repo.open("s"), "SessionInUse");
      await refuses(repo.open("s", { create: true }), "SessionInUse");
      await refuses(repo.delete("s"), "SessionInUse");
    }
    await (await there.open("other")).commit(oneOfEach("a"));
    await there.close();
    await refuses((await fixture.connect()).open("s"), "SessionInUse");
    await first.commit(oneOfEach("a"));
    await first.close();
    await (await fixture.connect()).open("s");
  },

  async "writers that take turns see each other's commits"(fixture) {
    const repos = [await fixture.connect(), await fixture.connect()];
    for (const [turn, repo] of [...repos, ...repos].entries()) {
      const session = await repo.open("s", { create: true });
      same(session.lastSeq, 4 * turn, "lastSeq");
      same(await session.getValue(COLOUR), turn ? `${turn - 1}` : undefined, "the last writer's value");
      await session.commit(oneOfEach(`${turn}`, turn ? `${turn - 1}` : null));
      await session.close();
    }
  },

  async "of those who race to make a session, one wins"(fixture) {
    const repos = await Promise.all(range(3).map(() => fixture.connect()));
    const races = [
      () => [...repos, ...repos].map((repo) => repo.open("opened", { create: true })),
      () => [...repos, ...repos].map((repo) => repo.create({ id: "created" })),
    ];
    for (const race of races) {
      const calls = race();
      const results = await Promise.allSettled(calls);
      const losers = calls.filter((_, index) => results[index]?.status === "rejected");
      same(calls.length - losers.length, 1, "winners");
      for (const loser of losers) await refuses(loser, "SessionInUse", "SessionExists");
    }
  },

  async "a reader's view never changes, and it holds no writer back"(fixture) {
    const [here, there] = [await fixture.connect(), await fixture.connect()];
    const first = await here.create({ id: "s" });
    await first.commit([...oneOfEach("a"), write.set(value("app", "doomed"), 1)]);
    const expected = await everything(first);
    // They read nothing until the session has changed.
    const readers = [await here.open("s", { readOnly: true }), await there.open("s", { readOnly: true })];
    await first.commit([write.deleteList(LOG), write.delete(value("app", "doomed")), ...oneOfEach("b", "a")]);
    for (const reader of readers) same(await everything(reader), expected, "the view after a commit");
    await first.close();

    const second = await there.open("s");
    await second.commit(oneOfEach("c", "b"));
    await second.close();
    await besideViews(there.delete("s"));
    await (await there.create({ id: "s" })).commit(oneOfEach("b"));
    for (const reader of readers) {
      await reader.sync();
      same(await everything(reader), expected, "the view after a delete");
      await refuses(reader.scanBranch({ from: "b" }), "EntryNotFound");
      await refuses(reader.setValue(COLOUR, 1), "SessionReadOnly");
    }
  },

  async "a view can be synced beside its writer and after it, which changes nothing"(fixture) {
    const [here, there] = [await fixture.connect(), await fixture.connect()];
    const writer = await here.create({ id: "s" });
    await writer.mutate((commit) => commit(oneOfEach("a"), BACKGROUND_CONTEXT));
    const expected = await everything(writer);
    const view = await there.open("s", { readOnly: true });
    await view.sync();
    await writer.commit(oneOfEach("b", "a"));
    const committed = await everything(writer);
    await writer.close();
    await view.sync();
    same(await everything(await here.open("s")), committed, "the session after its view's syncs");
    same(await everything(view), expected, "the view after its syncs");
  },

  async "a discard takes an empty session away, unless it is in use or has been committed to since"(fixture) {
    const [repo, storeHasIt] = [await fixture.connect(), await fixture.offers("discard")];
    const session = await repo.create({ id: "s" });
    await session.commit([write.set(COLOUR, "red"), write.delete(COLOUR)]);
    if (storeHasIt) await refuses(Repo.discard(repo, "s", 2), "SessionInUse");
    await session.close();
    await Repo.discard(repo, "s", 1);
    same((await repo.list()).length, 1, "sessions, after a discard that came too late");
    await Repo.discard(repo, "s", 2);
    same((await (await fixture.reconnect()).list()).length, storeHasIt ? 0 : 1, "sessions, after a discard");
  },

  async "deleteMany takes only what is unchanged and free, and keeps to it if its work fails"(fixture) {
    const [repo, store] = [await fixture.connect(), await fixture.store()];
    if (!store.deleteMany) return refuses(repo.prune({ idleForMs: 0 }), "InvalidInput");
    const names = ["changed", "held", "idle"];
    for (const id of names) {
      const session = await repo.create({ id });
      await session.commit([...oneOfEach("a"), write.set(indexRow("row"), 1)]);
      await session.close();
    }
    const [changed = "", held = "", idle = ""] = await repo.revisions(names);
    const writer = await repo.open("changed");
    await writer.setValue(COLOUR, "red");
    await writer.close();
    await repo.open("held");
    const work = async (remove: DeleteUnchanged) => {
      same(await remove("changed", changed), false, "the delete of a session that has changed");
      await refuses(remove("held", held), "SessionInUse");
      same(await remove("idle", idle), true, "the delete of an unchanged session");
      await remove("idle", idle);
    };
    await refuses(store.deleteMany(work, BACKGROUND_CONTEXT), "SessionNotFound");
    const rows = (await repo.scanIndex({ prefix: "row" })).map(({ sessionId }) => sessionId);
    same(rows, ["changed", "held"], "the sessions in the index");
    same(ids(await (await fixture.reconnect()).list()), ["changed", "held"], "sessions");
  },

  async "a delete leaves nothing of its session, and all of the others"(fixture) {
    const repo = await fixture.connect();
    for (const id of ["s2", "s"]) {
      const session = await repo.create({ id });
      await session.commit([...oneOfEach("a"), write.set(pendingWork(), 1)]);
      await session.close();
    }
    const neighbour = await exported(repo, "s2");
    await repo.delete("s");
    same(ids(await repo.list()), ["s2"], "list");
    same(ids(await repo.list({ pending: true })), ["s2"], "pending sessions");
    await refuses((await fixture.connect()).open("s"), "SessionNotFound");

    const again = await repo.create({ id: "s" });
    same([again.lastSeq, await exported(repo, "s")], [0, []], "a new session with the same id");
    same(ids(await repo.list({ pending: true })), ["s2"], "pending sessions with the new one");
    await again.commit(oneOfEach("a"));
    same(await exported(await fixture.reconnect(), "s2"), neighbour, "the other session");
  },

  async "a session is pending exactly while it holds a pending value"(fixture) {
    let writer = await fixture.session();
    const steps = [
      [false, write.set(value(`${PENDING_NAMESPACE}.x`), 1), write.append(list(PENDING_NAMESPACE), 1)],
      [true, write.set(pendingWork("a"), null)],
      [true, write.set(pendingWork("a"), false), write.set(pendingWork("b"), 1)],
      [true, write.delete(pendingWork("a")), write.delete(pendingWork("a"))],
      [true, write.deleteList(list(PENDING_NAMESPACE, "b"))],
      [false, write.delete(pendingWork("b"))],
      [false, write.set(pendingWork("a"), 1), write.delete(pendingWork("a"))],
      [true, write.delete(pendingWork("a")), write.set(pendingWork("a"), 1)],
    ] as const;
    for (const [pending, ...writes] of steps) {
      await writer.commit(writes);
      for (const connect of [() => fixture.connect(), () => fixture.reconnect()]) {
        const repo = await connect();
        same((await repo.list())[0]?.pending, pending, `pending after ${show(writes)}`);
        same(ids(await repo.list({ pending })), ["s"], "the list that has it");
        same(await repo.list({ pending: !pending }), [], "the list that does not");
      }
      writer = await (await fixture.connect()).open("s");
    }
  },

  async "list filters, then pages, in order of id"(fixture) {
    const repo = await fixture.connect();
    for (const id of ["b2", "a", "c", "b", "b1", "b10"]) {
      const session = await repo.create({ id });
      if (id.length !== 2) await session.setValue(pendingWork(), 1);
    }
    const table: [SessionQuery, string][] = [
      [{}, "a b b1 b10 b2 c"],
      [{ limit: 0 }, ""],
      [{ limit: 2 }, "a b"],
      [{ limit: 2, cursor: "b" }, "b1 b10"],
      [{ cursor: "b11" }, "b2 c"],
      [{ cursor: "c" }, ""],
      [{ prefix: "b1" }, "b1 b10"],
      [{ prefix: "b", cursor: "a", limit: 1 }, "b"],
      [{ prefix: "b", cursor: "b1" }, "b10 b2"],
      [{ prefix: "b", cursor: "c" }, ""],
      [{ pending: false, limit: 1 }, "b1"],
      [{ pending: true, cursor: "b", limit: 2 }, "b10 c"],
      [{ pending: true, prefix: "b" }, "b b10"],
    ];
    for (const [query, expected] of table) same(ids(await repo.list(query)).join(" "), expected, show(query));
  },

  async "createdAt is when the session was made, and stays"(fixture) {
    const repo = await fixture.connect();
    const writer = await repo.create({ id: "s" });
    const createdAt = (await repo.list())[0]?.createdAt ?? 0;
    same(Math.abs(createdAt - Date.now()) < CLOCK_SKEW_MS, true, `${createdAt} is about now`);
    await writer.commit(oneOfEach("a"));
    await (await fixture.reconnect()).open("s", { create: true });
    const found = await (await fixture.connect()).list();
    same(
      found.map(({ id, createdAt, pending }) => ({ id, createdAt, pending })),
      [{ id: "s", createdAt, pending: false }],
      "list",
    );
  },
};

async function everything(session: Session) {
  return {
    lastSeq: session.lastSeq,
    entry: await session.getEntry("b"),
    entries: await session.scanEntries(),
    branch: await session.scanBranch({ from: "a" }),
    value: await session.getValue(COLOUR),
    values: await session.scanValues(value("app")),
    items: await session.readList(LOG),
    usage: await session.readUsage(),
  };
}
