import { value, write } from "@keelson/session";
import { checkSqliteFile } from "@keelson/storage-sqlite";
import Database from "better-sqlite3";
import { afterEach, expect, test, vi } from "vitest";
import { openRepo, place, withSql } from "./setup.ts";

afterEach(() => vi.restoreAllMocks());

const NOTE = value<string>("note");
const entry = (id, parentId = null) =>
  write.entry({ id, parentId, timestamp: 5, type: "custom", customType: "note" });

/** Open sessions, and a count of the transactions that end from now on. Time stands still, so none is cut short. */
async function sessionsOf(count) {
  const { path } = place();
  const repo = await openRepo(path);
  const sessions = await Promise.all(Array.from({ length: count }, (_, id) => repo.create({ id: `${id}` })));
  const now = vi.spyOn(performance, "now").mockReturnValue(0);
  const statement = withSql(":memory:", (sql) => Object.getPrototypeOf(sql.prepare("SELECT 1")));
  const run = vi.spyOn(statement, "run");
  const transactions = () => run.mock.contexts.filter(({ source }) => source === "COMMIT").length;
  return { path, sessions, now, transactions };
}

const notesOf = (sessions) => Promise.all(sessions.map((session) => session.getValue(NOTE)));

test("sessions that commit in one turn of the event loop share a transaction", async () => {
  const { sessions, transactions } = await sessionsOf(20);
  await Promise.all(sessions.map((session) => session.setValue(NOTE, session.id)));
  expect(transactions()).toBe(1);
  expect(await notesOf(sessions)).toEqual(sessions.map(({ id }) => id));
});

test("a transaction that has taken long leaves the other commits to the next", async () => {
  const { sessions, now, transactions } = await sessionsOf(3);
  let time = 0;
  now.mockImplementation(() => (time += 5));
  await Promise.all(sessions.map((session) => session.setValue(NOTE, session.id)));
  expect(transactions()).toBe(3);
  expect(await notesOf(sessions)).toEqual(["0", "1", "2"]);
});

test("a commit that is refused half way leaves nothing, and takes no other with it", async () => {
  const { path, sessions } = await sessionsOf(5);
  const last = [entry("b", "a"), entry("a"), entry("b", "a"), entry("b", "missing"), entry("b", "a")];
  const outcomes = await Promise.allSettled(
    sessions.map((session, index) => session.commit([write.set(NOTE, "kept"), entry("a"), last[index]])),
  );
  expect(outcomes.map(({ reason }) => reason?.name)).toEqual([
    undefined,
    "CommitRefused",
    undefined,
    "CommitRefused",
    undefined,
  ]);
  expect(await notesOf(sessions)).toEqual(["kept", undefined, "kept", undefined, "kept"]);
  expect(sessions.map(({ lastSeq }) => lastSeq)).toEqual([3, 0, 3, 0, 3]);
  await sessions[1].commit([entry("a")]);
  expect(await checkSqliteFile(path)).toEqual([]);
});

/** Has each transaction fail at its end if the disk is too full for the notes that are stored by then. */
function diskWithRoomFor(characters) {
  const statement = withSql(":memory:", (sql) => Object.getPrototypeOf(sql.prepare("SELECT 1")));
  vi.mocked(statement.run).mockRestore();
  const { run } = statement;
  vi.spyOn(statement, "run").mockImplementation(function (...parameters) {
    const stored = () =>
      this.database.prepare("SELECT total(length(json)) FROM session_values").pluck().get();
    if (this.source === "COMMIT" && stored() > characters)
      throw new Database.SqliteError("disk is full", "SQLITE_FULL");
    return run.apply(this, parameters);
  });
}

test("a commit that is too large for the disk takes no other with it", async () => {
  const { sessions } = await sessionsOf(3);
  diskWithRoomFor(100);
  const notes = ["small", "large".repeat(100), "small"];
  const outcomes = await Promise.allSettled(
    sessions.map((session, index) => session.setValue(NOTE, notes[index])),
  );
  expect(outcomes.map(({ reason }) => reason?.name)).toEqual([undefined, "StoreFailed", undefined]);
  expect(await notesOf([sessions[0], sessions[2]])).toEqual(["small", "small"]);
});

test("a transaction that cannot end fails every commit in it, and stores none", async () => {
  const { path, sessions } = await sessionsOf(3);
  diskWithRoomFor(0);
  const outcomes = await Promise.allSettled(sessions.map((session) => session.setValue(NOTE, "lost")));
  expect(outcomes.map(({ reason }) => reason?.name)).toEqual(Array(3).fill("StoreFailed"));
  expect(withSql(path, (sql) => sql.prepare("SELECT * FROM session_values").all())).toEqual([]);
});
