import { compareKeys, list, value } from "../addresses.ts";
import type { Repo } from "../repo.ts";
import type { IndexQuery, IndexRow } from "../storage.ts";
import { dueRow, INDEX_NAMESPACE, indexRow } from "../store-index.ts";
import { write } from "../writes.ts";
import { refuses, same, show } from "./expect.ts";
import type { Cases } from "./fixture.ts";
import { AWKWARD_NAMES, addEntry, COLOUR, exported, pendingWork, range, seededRandom } from "./samples.ts";

const set = (key: string, data: unknown = key) => write.set(indexRow(key), data);
const remove = (key: string) => write.delete(indexRow(key));
const row = (key: string, sessionId: string, value: unknown = key): IndexRow => ({ sessionId, key, value });

/** What a query must give, worked out the slow and plain way. */
function expected(rows: IndexRow[], query: IndexQuery) {
  const { sessionPrefix, prefix = "", from = "", before, order, limit, cursor } = query;
  const { folders = [""] } = query;
  const folderOf = (key: string) => folders.find((folder) => key.startsWith(folder));
  const nameOf = (key: string) => key.slice(folderOf(key)?.length);
  const direction = order === "descending" ? -1 : 1;
  const compareRows = (a: Omit<IndexRow, "value">, b: Omit<IndexRow, "value">) => {
    const [keys, ids] = [compareKeys(nameOf(a.key), nameOf(b.key)), compareKeys(a.sessionId, b.sessionId)];
    return sessionPrefix === undefined ? direction * (keys || ids) : ids || direction * keys;
  };
  return rows
    .filter(({ sessionId }) => sessionId.startsWith(sessionPrefix ?? ""))
    .filter(({ key }) => folderOf(key) !== undefined)
    .filter(({ key }) => nameOf(key).startsWith(prefix) && compareKeys(nameOf(key), from) >= 0)
    .filter(({ key }) => before === undefined || compareKeys(nameOf(key), before) < 0)
    .filter((found) => !cursor || compareRows(found, cursor) > 0)
    .sort(compareRows)
    .slice(0, limit);
}

async function check(repo: Repo, rows: IndexRow[], query: IndexQuery = {}): Promise<void> {
  same(await repo.scanIndex(query), expected(rows, query), `scanIndex(${show(query)})`);
}

/** Makes and closes the sessions that hold these rows. */
async function store(repo: Repo, rows: IndexRow[]): Promise<void> {
  for (const id of new Set(rows.map(({ sessionId }) => sessionId))) {
    const session = await repo.create({ id });
    await session.commit(
      rows.filter(({ sessionId }) => sessionId === id).map(({ key, value }) => set(key, value)),
    );
    await session.close();
  }
}

/** The index across sessions, and their revisions. */
export const indexCases: Cases = {
  async "rows follow each commit at once, on every connection"(fixture) {
    const repos = [await fixture.connect(), await fixture.connect()] as const;
    const everywhere = async (...rows: IndexRow[]) => {
      for (const repo of repos) {
        await check(repo, rows);
        await check(repo, rows, { sessionPrefix: "s" });
      }
    };
    await everywhere();
    const session = await repos[0].create({ id: "s" });
    await session.commit([set("a"), set("b", null), set("gone"), remove("gone"), remove("never")]);
    await everywhere(row("a", "s"), row("b", "s", null));
    await session.commit([remove("a"), set("b", { z: 1, a: [2] }), remove("c"), set("c")]);
    const last = [row("b", "s", { z: 1, a: [2] }), row("c", "s")];
    await everywhere(...last);
    await session.close();
    await everywhere(...last);
    await (await repos[1].open("s")).commit([remove("c")]);
    await everywhere(...last.slice(0, 1));
    same(
      JSON.stringify((await (await fixture.reconnect()).scanIndex())[0]?.value),
      '{"z":1,"a":[2]}',
      "the value",
    );
  },

  async "only the values of its namespace are rows, and they are values still"(fixture) {
    const repo = await fixture.connect();
    const session = await repo.create({ id: "s" });
    const sameName = list<number>(INDEX_NAMESPACE, "a");
    await session.commit([set("a"), write.set(COLOUR, 1), write.set(value(`${INDEX_NAMESPACE}.x`, "b"), 1)]);
    await session.commit([write.append(list(INDEX_NAMESPACE, "c"), 1), write.deleteList(sameName)]);
    await refuses(session.commit([set("refused"), remove("a"), addEntry("b", "missing")]), "CommitRefused");
    await check(repo, [row("a", "s")]);
    await fixture.everyView(session, async (view) => {
      same(await view.scanValues(indexRow("")), [{ key: "a", seq: 1, value: "a" }], "scanValues");
    });
  },

  async "bounds, orders and cursors combine"(fixture) {
    const repo = await fixture.connect();
    const keys = ["", "a", "a/", "a/1", "a/10", "a/2", "a0", "b/1", "b/2"];
    const ids = ["t", "s", "s0", "r"];
    const rows = ids.flatMap((id) => keys.map((key) => row(key, id)));
    await store(repo, rows);
    const random = seededRandom(1);
    const any = <T>(choices: readonly T[]) => choices[random(choices.length)] as T;
    const bound = () => (random(2) ? undefined : any([...keys, "a/15", "c"]));
    for (const _ of range(300)) {
      const cursor = random(2) ? undefined : { key: any([...keys, "a/15"]), sessionId: any([...ids, "s/"]) };
      const order = any([undefined, "ascending", "descending"] as const);
      const limit = any([undefined, 0, 1, 3, 100]);
      const query = { prefix: bound(), from: bound(), before: bound(), order, limit, cursor };
      await check(repo, rows, query);
      await check(repo, rows, { ...query, sessionPrefix: any(["", "s", "s0", "t", "q"]) });
    }
  },

  async "folders are read as one, in the order of the names in them"(fixture) {
    const repo = await fixture.connect();
    const all = ["a/", "long/er/", "é~/", "z/"];
    const names = ["", "1", "10", "2", "Z", "a/1", "é", "\uffff", "😀"];
    const ids = ["t", "s", "s0", "r"];
    const random = seededRandom(2);
    const any = <T>(choices: readonly T[]) => choices[random(choices.length)] as T;
    const rows = ids.flatMap((id) => [row("a0", id), ...names.map((name) => row(any(all) + name, id))]);
    await store(repo, rows);
    const bound = () => (random(3) ? undefined : any([...names, "15"]));
    for (const _ of range(100)) {
      const folders = [...all, "empty/"].filter(() => random(4) > 0);
      const hasCursor = folders.length > 0 && random(2);
      const cursor = hasCursor ? { key: any(folders) + any(names), sessionId: any(ids) } : undefined;
      const order = any(["ascending", "descending"] as const);
      const limit = any([undefined, 0, 1, 4, 100]);
      const query = { folders, prefix: bound(), from: bound(), before: bound(), order, limit, cursor };
      await check(repo, rows, query);
      await check(repo, rows, { ...query, sessionPrefix: any(["", "s", "q"]) });
    }
    await check(repo, rows, { folders: [] });
    for (const folders of [["a"], ["a/", "a/"], ["a/b/", "z/", "a/"]])
      await refuses(repo.scanIndex({ folders }), "InvalidInput");
    await refuses(repo.scanIndex({ folders: all, cursor: row("a0", "s") }), "InvalidInput");
  },

  async "any text is a row's key or its session's id"(fixture) {
    const rows = AWKWARD_NAMES.flatMap((name) => [row(name, "keys"), row("shared", name), row(name, name)]);
    await store(await fixture.connect(), rows);
    const repo = await fixture.reconnect();
    await check(repo, rows);
    for (const name of AWKWARD_NAMES) {
      for (const order of ["ascending", "descending"] as const) {
        for (const query of [{ prefix: name }, { from: name }, { before: name }]) {
          await check(repo, rows, { ...query, order, limit: 8 });
          await check(repo, rows, { ...query, order, limit: 8, sessionPrefix: "k" });
        }
        await check(repo, rows, { sessionPrefix: name, order, limit: 8 });
        for (const sessionId of [name, "keys"]) {
          await check(repo, rows, { sessionPrefix: "", cursor: { key: name, sessionId }, order, limit: 3 });
        }
        for (const key of [name, "shared"]) {
          await check(repo, rows, { cursor: { key, sessionId: name }, order, limit: 2 });
        }
      }
    }
    await (await repo.open("keys")).commit(AWKWARD_NAMES.map(remove));
    await check(
      repo,
      rows.filter(({ sessionId }) => sessionId !== "keys"),
    );
  },

  async "thousands of rows come and go, and none is lost between pages"(fixture) {
    const repo = await fixture.connect();
    const session = await repo.create({ id: "s" });
    const keys = new Set<string>();
    const random = seededRandom(2);
    for (const round of range(6)) {
      const changed = range(1000).map(() => String(random(5000)));
      // One round takes out a whole stretch of neighbours.
      const gone = round === 4 ? [...keys].filter((key) => key < "3") : changed.splice(0, 200);
      await session.commit([...changed.map((key) => set(key)), ...gone.map(remove)]);
      for (const key of changed) keys.add(key);
      for (const key of gone) keys.delete(key);
      const rows = [...keys].map((key) => row(key, "s"));
      await check(repo, rows);
      const query = { order: round % 2 ? "ascending" : "descending", limit: 700 } as const;
      const paged: IndexRow[] = [];
      for (const _ of range(Math.ceil(rows.length / query.limit) + 1)) {
        paged.push(...(await repo.scanIndex({ ...query, cursor: paged.at(-1) })));
      }
      same(paged, expected(rows, { order: query.order }), "the pages");
    }
  },

  async "a scan by session passes over any number of sessions that have no such rows"(fixture) {
    const repo = await fixture.connect();
    const rows = range(24).map((index) => row(index % 11 ? "other" : "wanted", `s/${10 + index}`));
    await store(repo, rows);
    for (const limit of [undefined, 2, 3, 4])
      await check(repo, rows, { sessionPrefix: "s/", prefix: "w", limit });
  },

  async "rows go with their session, come with an import, and stay out of a fork"(fixture) {
    const [repo, other] = [await fixture.connect(), await fixture.connect()];
    const rowsOf = (...ids: string[]) => ids.flatMap((id) => [row("a", id), row("b", id)]);
    await store(repo, rowsOf("s", "t"));
    const records = await exported(repo, "s");
    await (await repo.fork("s", { id: "fork" })).close();
    async function* watched(fails: boolean) {
      yield* records;
      for (const index of range(1200))
        yield { ...addEntry(`${index}`, null), seq: 3 + index } as (typeof records)[0];
      await check(other, rowsOf("s", "t"));
      if (fails) throw new RangeError("The source broke");
    }
    await refuses(repo.import("copy", watched(true)), "RangeError");
    await repo.import("copy", watched(false));
    await check(other, rowsOf("copy", "s", "t"));
    await repo.delete("s");
    await repo.create({ id: "s" });
    for (const each of [repo, other]) {
      await check(each, rowsOf("copy", "t"));
      await check(each, rowsOf("copy", "t"), { sessionPrefix: "" });
    }
    await (await repo.open("copy")).commit([remove("a"), remove("b")]);
    await check(await fixture.reconnect(), rowsOf("t"));
  },

  async "records of format 1 gain their due rows, and migrating again changes nothing"(fixture) {
    const repo = await fixture.connect();
    const { namespace } = pendingWork();
    const keys = ["lane/main", "result/1"];
    await repo.import(
      "old",
      keys.map((key, index) => ({ type: "set", namespace, key, value: 1, seq: 5 + index })),
    );
    const records = await exported(repo, "old");
    await repo.import("copy", records);
    await repo.migrate();
    same(await exported(repo, "copy"), records, "the copy");
    same((await repo.open("old")).lastSeq, 8, "lastSeq");
    await check(
      repo,
      ["old", "copy"].flatMap((id) => keys.map((key) => row(dueRow(0, key).key, id, 0))),
    );
  },

  async "a revision changes with each commit to its session"(fixture) {
    const [repo, other] = [await fixture.connect(), await fixture.connect()];
    const [session] = [await repo.create({ id: "s" }), await repo.create({ id: "idle" })];
    const idle = (await other.revisions(["idle"]))[0];
    const seen = new Set();
    for (const count of range(4)) {
      const [missing, revision, unchanged] = await other.revisions(["missing", "s", "idle"]);
      same([missing, unchanged], [undefined, idle], "the revisions of the others");
      same([revision !== undefined, seen.add(revision).size], [true, count + 1], "a new revision");
      await session.commit([write.set(COLOUR, "same")]);
    }
  },
};
