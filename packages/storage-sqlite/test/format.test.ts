import { closeSync, openSync, writeSync } from "node:fs";
import { indexRow, list, PENDING_NAMESPACE, value, write, ZERO_USAGE } from "@keelson/session";
import { checkSqliteFile, sqliteRepo } from "@keelson/storage-sqlite";
import Database from "better-sqlite3";
import { expect, test, vi } from "vitest";
import { openRepo, place, withSql } from "./setup.ts";

const note = (id, parentId) =>
  write.entry({ id, parentId, timestamp: 5, type: "custom", customType: "note" });
const WRITES = [
  note("a", null),
  note("b", "a"),
  write.usage({ id: "u", timestamp: 6, lane: "main", source: "tool", usage: ZERO_USAGE }),
  write.set(value(PENDING_NAMESPACE, "a\0\ud800\u{1f600}"), true),
  write.append(list("app", "log"), { line: 1 }),
  write.set(indexRow("due/é"), 7),
];

async function filledStore() {
  const { path } = place();
  const repo = await sqliteRepo(path);
  await (await repo.create({ id: "s" })).commit(WRITES);
  await repo.close();
  return path;
}

test("format 2 stores these rows", async () => {
  withSql(await filledStore(), (sql) => {
    const rows = (table) => sql.prepare(`SELECT * FROM ${table}`).raw().all();
    expect(rows("pragma_application_id, pragma_user_version")).toEqual([[0x4b65656c, 2]]);
    expect(rows("sessions")).toEqual([[1, "s", expect.any(Number), 6, 1, "idle", 0, expect.any(Number)]]);
    const json = '{"timestamp":5,"customType":"note"}';
    expect(rows("entries")).toEqual([
      [1, 1, "a", null, "custom", "note", json],
      [1, 2, "b", "a", "custom", "note", json],
    ]);
    expect(rows("usage")).toEqual([[1, 3, "u", expect.stringMatching(/^\{"timestamp":6,"lane":"main"/)]]);
    expect(rows("session_values")).toEqual([
      [1, 4, PENDING_NAMESPACE, "a\x010000\ud7ffd800\u{1f600}", "true"],
      [1, 6, "keelson.index", "due/é", "7"],
    ]);
    expect(rows("index_rows")).toEqual([["due/~0000e9\x01s", "7"]]);
    expect(rows("list_items")).toEqual([[1, 5, "app", "log", '{"line":1}']]);
  });
});

test("every statement finds its rows through an index, and none sorts", async () => {
  const { path } = place();
  const repo = await openRepo(path);
  const prepare = vi.spyOn(Database.prototype, "prepare");
  const session = await repo.create({ id: "s" });
  await session.commit([...WRITES, write.delete(value("x")), write.deleteList(list("x"))]);
  await Promise.all([
    session.getEntry("a"),
    session.scanBranch({ from: "b" }),
    session.scanEntries(),
    session.getValue(value("x")),
    session.scanValues(value("x", "y")),
    session.readList(list("x")),
    session.readUsage(),
    repo.list({ prefix: "s" }),
    repo.list({ pending: true }),
    repo.list({ order: "newest", status: "waiting" }),
    repo.list({ order: "oldest", activeBefore: 5 }),
    repo.scanIndex({ prefix: "due/" }),
    repo.scanIndex({ order: "descending" }),
    repo.scanIndex({ sessionPrefix: "s" }),
    repo.scanIndex({ sessionPrefix: "s", order: "descending" }),
  ]);
  await repo.import("copy", repo.export("s"));
  await repo.delete("copy");
  const sources = new Set(prepare.mock.calls.map(([source]) => source));
  prepare.mockRestore();

  const steps = withSql(path, (sql) =>
    [...sources].flatMap((source) => {
      const unbound = source.replace(/\?|:\w+/g, "unicode(random())");
      return sql
        .prepare(`EXPLAIN QUERY PLAN ${unbound}`)
        .all()
        .map(({ detail }) => detail);
    }),
  );
  expect(steps.filter((step) => !/^SEARCH|SUBQUERY/.test(step))).toEqual([]);
  expect(steps).toEqual(
    expect.arrayContaining([
      "SEARCH sessions USING INDEX sessions_by_id (pending=? AND status=? AND failed=? AND id>? AND id<?)",
      "SEARCH sessions USING INDEX sessions_by_activity (pending=? AND status=? AND failed=? AND active_at>? AND (active_at,id)<(?,?))",
      "SEARCH sessions USING INDEX sessions_by_activity (pending=? AND status=? AND failed=? AND (active_at,id)>(?,?) AND active_at<?)",
      "SEARCH sessions USING COVERING INDEX sqlite_autoindex_sessions_1 (id>? AND id<?)",
      "SEARCH index_rows USING PRIMARY KEY (place>? AND place<?)",
      "SEARCH entries USING INDEX entries_by_id (session=? AND id=?)",
      "SEARCH entries USING INDEX entries_by_seq (session=? AND seq>?)",
      "SEARCH usage USING INDEX usage_by_seq (session=? AND seq>?)",
      "SEARCH session_values USING INDEX session_values_by_key (session=? AND namespace=? AND key>? AND key<?)",
      "SEARCH list_items USING INDEX list_items_by_key (session=? AND namespace=? AND key=? AND seq>?)",
    ]),
  );
});

test("deleting a large session leaves no row", async () => {
  const path = await filledStore();
  const repo = await openRepo(path);
  const session = await repo.open("s");
  await session.commit(Array.from({ length: 1500 }, (_, index) => note(`${index}`, "a")));
  await session.close();
  await repo.delete("s");
  for (const table of ["sessions", "entries", "usage", "session_values", "list_items", "index_rows"]) {
    expect(withSql(path, (sql) => sql.prepare(`SELECT * FROM ${table}`).all())).toEqual([]);
  }
});

test.each([
  ["DELETE FROM entries WHERE id = 'a'", `session "s", seq 2: an entry's parent is missing`],
  ["UPDATE entries SET parent_id = 'b' WHERE id = 'a'", `session "s", seq 1: an entry's parent`],
  ["UPDATE usage SET json = '{'", 'session "s", seq 3: a row of usage is not JSON'],
  ["UPDATE sessions SET latest_seq = 5", "seq 6: a row of session_values is later than"],
  ["UPDATE sessions SET pending = 0", "pending flag disagrees"],
  ["UPDATE sessions SET status = 'waiting'", 'session "s": its listed status disagrees'],
  ["UPDATE sessions SET failed = 1", 'session "s": its listed status disagrees'],
  ["UPDATE usage SET session = 9", "session number 9, seq 3: rows of usage belong to no session"],
  ["DELETE FROM index_rows", 'session "s", seq 6: index_rows has no copy of this value'],
  ["UPDATE index_rows SET json = '8'", 'session "s", seq 6: index_rows has no copy of this value'],
  ["INSERT INTO index_rows VALUES ('x', '1')", "index_rows has rows that no session holds (1)"],
  ["DROP TABLE usage", "no such table: usage"],
])("the check finds the damage of: %s", async (damage, problem) => {
  const path = await filledStore();
  withSql(path, (sql) => sql.exec(damage));
  expect(await checkSqliteFile(path)).toEqual([expect.stringContaining(problem)]);
});

test.each([
  "UPDATE entries SET json = '{' WHERE id = 'a'",
  "UPDATE entries SET parent_id = 'b' WHERE id = 'a'",
  "DELETE FROM entries WHERE id = 'a'",
])("a scan refuses the damage of: %s", async (damage) => {
  const path = await filledStore();
  withSql(path, (sql) => sql.exec(damage));
  const session = await (await openRepo(path)).open("s");
  await expect(session.scanBranch({ from: "b" })).rejects.toMatchObject({ name: "StoreCorrupt" });
});

test("a damaged page fails the check, and the read that meets it", async () => {
  const path = await filledStore();
  const page = withSql(path, (sql) =>
    sql.prepare("SELECT rootpage FROM sqlite_schema WHERE name = 'entries'").pluck().get(),
  );
  const size = withSql(path, (sql) => sql.pragma("page_size", { simple: true }));
  const descriptor = openSync(path, "r+");
  writeSync(descriptor, Buffer.alloc(size), 0, size, (page - 1) * size);
  closeSync(descriptor);
  expect(await checkSqliteFile(path)).not.toEqual([]);
  const session = await (await openRepo(path)).open("s");
  await expect(session.getEntry("a")).rejects.toMatchObject({ name: "StoreCorrupt" });
});
