import { value } from "../addresses.ts";
import { memoryRepo } from "../memory-store.ts";
import type { Repo } from "../repo.ts";
import { entryLabel, laneHead, lanePins, sessionName } from "../reserved.ts";
import type { Session } from "../session.ts";
import { dueRow } from "../store-index.ts";
import { type SessionRecord, write } from "../writes.ts";
import { refuses, same } from "./expect.ts";
import type { Cases } from "./fixture.ts";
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

/** More records than a backend is likely to buffer, so that some are stored before an import ends. */
const MANY = 1200;

/** Session "s", in mid-run: `main` is on a, b, c, and `side` on a, x. */
async function busySession(repo: Repo): Promise<Session> {
  const session = await repo.create({ id: "s" });
  await session.commit([...oneOfEach("a"), write.deleteList(LOG), ...oneOfEach("b", "a")]);
  await session.commit([
    addEntry("x", "a"),
    ...oneOfEach("c", "b"),
    write.set(laneHead("main"), { tipId: "c", operationId: "run" }),
    write.set(laneHead("side"), { tipId: "x", lastOperationId: "old" }),
    write.set(lanePins("side"), { thinkingLevel: "high" }),
    write.set(entryLabel("b"), "on main"),
    write.set(entryLabel("x"), "on side"),
    write.set(sessionName, "Busy"),
    write.set(value("keelson.operation", "run"), { at: "tools" }),
    write.set(pendingWork(), true),
    write.set(dueRow(5, "main"), 5),
  ]);
  return session;
}

function chain(length: number): SessionRecord[] {
  return range(length).map((n) => ({
    type: "entry",
    seq: n + 1,
    entry: entry(`${n}`, n ? `${n - 1}` : null),
  }));
}

/** A chain of entries that stops before its last to run `interrupt`. */
async function* interrupted(interrupt: () => Promise<unknown>): AsyncIterable<SessionRecord> {
  const records = chain(MANY);
  yield* records.slice(0, -1);
  await interrupt();
  yield* records.slice(-1);
}

/** Export, import and fork. */
export const copyCases: Cases = {
  async "an export holds the live records with their seq"(fixture) {
    const repo = await fixture.connect();
    const session = await repo.create({ id: "s" });
    await session.commit([
      write.append(LOG, 1),
      write.deleteList(LOG),
      write.set(COLOUR, 3),
      ...oneOfEach("a"),
    ]);
    await session.commit([write.set(value("gone"), 8), write.delete(value("gone"))]);
    const expected = oneOfEach("a").map((one, index) => ({ ...one, seq: 4 + index }));
    same(await exported(repo, "s"), expected, "export");
  },

  async "a session moves out and back in whole, with its open operation"(fixture) {
    const [repo, memory] = [await fixture.connect(), memoryRepo()];
    const source = await busySession(repo);
    const expected = await exported(repo, "s");
    await memory.import("moved", repo.export("s"));
    await repo.import("back", memory.export("moved"));
    await repo.import("direct", repo.export("s"));

    const reopened = await fixture.reconnect();
    same(ids(await reopened.list({ pending: true })), ["back", "direct", "s"], "pending sessions");
    for (const id of ["back", "direct"]) {
      same(await exported(reopened, id), expected, id);
      const copy = await reopened.open(id);
      same(copy.lastSeq, source.lastSeq, "lastSeq");
      await refuses(copy.commit([addEntry("a", null)]), "CommitRefused");
      await refuses(copy.commit([write.usage(usage("a"))]), "CommitRefused");
      await copy.commit([addEntry("d", "c")]);
      same(ids(await copy.scanBranch({ from: "d" })), ["d", "c", "b", "a"], "the branch");
    }
  },

  async "an import takes its highest seq from any record, or has none"(fixture) {
    const repo = await fixture.connect();
    await repo.import("empty", []);
    await repo.import("s", [{ type: "set", namespace: "n", key: "", value: 1, seq: 2 ** 40 }, ...chain(2)]);
    same((await repo.open("empty")).lastSeq, 0, "lastSeq of an empty import");
    const writer = await repo.open("s");
    await writer.appendList(LOG, 1);
    await fixture.everyView(writer, async (session) => {
      same(await session.readList(LOG), [{ seq: 2 ** 40 + 1, value: 1 }], "the next write");
    });
  },

  async "an export is of one moment, and may be left unfinished"(fixture) {
    const repo = await fixture.connect();
    const writer = await busySession(repo);
    const expected = await exported(repo, "s");
    const seen: SessionRecord[] = [];
    for await (const record of repo.export("s")) {
      if (seen.push(record) === 1) await writer.commit([write.deleteList(LOG), ...oneOfEach("d", "c")]);
    }
    same(
      seen.sort((a, b) => a.seq - b.seq),
      expected,
      "export",
    );
    for await (const _ of repo.export("s")) break;
    await writer.commit(oneOfEach("e", "d"));
  },

  async "an import never replaces a session"(fixture) {
    const repo = await fixture.connect();
    const writer = await busySession(repo);
    const expected = await exported(repo, "s");
    await refuses(repo.import("s", chain(2)), "SessionExists", "SessionInUse");
    await writer.close();
    await refuses(repo.import("s", chain(2)), "SessionExists");
    await refuses(repo.fork("s", { id: "s" }), "SessionExists");
    same(await exported(repo, "s"), expected, "the session");
  },

  async "a failed import leaves nothing, and can be tried again"(fixture) {
    const repo = await fixture.connect();
    await refuses(
      repo.import(
        "s",
        interrupted(() => Promise.reject(new RangeError("cut off"))),
      ),
      "RangeError",
    );
    const seq = MANY + 1;
    const bad: SessionRecord[][] = [
      [{ type: "entry", seq, entry: entry("0", null) }],
      [{ type: "entry", seq, entry: entry("orphan", "absent") }],
      [0, 1].map((step) => ({ type: "usage", seq: seq + step, row: usage("twice") })),
    ];
    for (const records of bad) await refuses(repo.import("s", [...chain(MANY), ...records]), "CommitRefused");
    same(await (await fixture.connect()).list(), [], "list");
    await repo.import("s", chain(2));
    same(await exported(repo, "s"), chain(2), "the second try");
  },

  async "an import is unseen until it ends, and holds no other session back"(fixture) {
    const [here, there] = [await fixture.connect(), await fixture.connect()];
    const meanwhile = async () => {
      for (const repo of [here, there]) {
        same(await repo.list(), [], "list during an import");
        await refuses(repo.open("s", { readOnly: true }), "SessionNotFound");
        const other = await repo.create({ id: "other" });
        await other.commit(oneOfEach("a"));
        await other.close();
        await repo.delete("other");
      }
    };
    await here.import("s", interrupted(meanwhile));
    same(await exported(there, "s"), chain(MANY), "the import");
  },

  async "of an import and a create that race for an id, one wins"(fixture) {
    const [here, there] = [await fixture.connect(), await fixture.connect()];
    let created = false;
    const create = async () => {
      const creating = there.create({ id: "s" });
      created = (await Promise.allSettled([creating]))[0].status === "fulfilled";
      if (!created) await refuses(creating, "SessionInUse", "SessionExists");
    };
    const importing = here.import("s", interrupted(create));
    await Promise.allSettled([importing]);
    await (created ? refuses(importing, "SessionExists", "SessionInUse") : importing);
    same(await exported(here, "s"), created ? [] : chain(MANY), "the winner's session");
  },

  async "a fork of the tree has idle lanes, no usage, and a life of its own"(fixture) {
    const repo = await fixture.connect();
    await busySession(repo);
    const source = await exported(repo, "s");
    const fork = await repo.fork("s", { id: "fork" });
    await fork.commit([addEntry("d", "c")]);
    same(await exported(repo, "s"), source, "the source");
    same(ids(await repo.list({ pending: false })), ["fork"], "idle sessions");
    await fork.close();
    const reopened = await fixture.reconnect();
    await reopened.delete("s");
    await fixture.everyView(await reopened.open("fork"), async (session) => {
      same(ids(await session.scanEntries()), ["a", "b", "x", "c", "d"], "entries");
      same(await session.getValue(laneHead("main")), { tipId: "c" }, "main");
      same(await session.getValue(laneHead("side")), { tipId: "x" }, "side");
      same(await session.getValue(sessionName), "Busy", "the name");
      same(
        (await session.readList(LOG)).map((item) => item.value),
        ["b", "c"],
        "the application's list",
      );
      same(await session.scanValues(value("keelson.operation")), [], "operations");
      same(await session.readUsage(), [], "usage");
    });
  },

  async "a fork of a branch makes it the main lane"(fixture) {
    const repo = await fixture.connect();
    await busySession(repo);
    const side = await repo.fork("s", { lane: "side" });
    same(ids(await side.scanEntries()), ["a", "x"], "entries");
    same(
      (await side.scanValues(laneHead(""))).map((head) => [head.key, head.value]),
      [["main", { tipId: "x" }]],
      "lanes",
    );
    same(await side.getValue(lanePins("main")), { thinkingLevel: "high" }, "pins");
    same(
      (await side.scanValues(entryLabel(""))).map(({ key }) => key),
      ["x"],
      "labels",
    );
    same(ids(await (await repo.fork("s", { at: "b" })).scanEntries()), ["a", "b"], "entries up to b");
    await refuses(repo.fork("s", { at: "absent" }), "EntryNotFound");
    await refuses(repo.fork("s", { lane: "absent" }), "InvalidInput");
    same((await repo.list()).length, 3, "sessions");
  },
};
