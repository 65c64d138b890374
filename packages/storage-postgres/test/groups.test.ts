import { BACKGROUND_CONTEXT, CommitRefused, value, write } from "@keelson/session";
import { postgresStore } from "@keelson/storage-postgres";
import pg from "pg";
import { expect, onTestFinished } from "vitest";
import { startProxy } from "./proxy.ts";
import { eventually, openRepo, usePostgres } from "./setup.ts";

// The log is then written out only when a commit asks for it, so a crash loses what was not flushed.
const { postgres, test } = usePostgres("the tests of shared statements", { wal_writer_delay: "10s" });
const APP = value<string>("app");
const PENDING = value<number>("keelson.pending", "lane/main");

const commit = (session, ...writes) => session.mutate((store) => store(writes, BACKGROUND_CONTEXT));

async function openMany(count: number) {
  const url = postgres.newUrl();
  const proxy = await startProxy(url);
  const repo = await openRepo(proxy.url, { leaseMs: 3_600_000 });
  const sessions = await Promise.all(Array.from({ length: count }, (_, at) => repo.create({ id: `s${at}` })));
  proxy.sent.length = 0;
  return { url, proxy, repo, sessions };
}

test("sessions that commit or read at the same time share a statement, and each gets its own", async () => {
  const { proxy, sessions } = await openMany(8);
  await Promise.all(sessions.map((session) => commit(session, write.set(APP, `of\n${session.id}`))));
  const values = await Promise.all(sessions.map((session) => session.getValue(APP)));
  expect(values).toEqual(sessions.map(({ id }) => `of\n${id}`));
  expect(proxy.sent).toHaveLength(2);
});

test("a commit that is refused, or whose session is lost, fails alone", async () => {
  const { url, sessions } = await openMany(4);
  await postgres.sql(url, "SET keelson.format = 2; UPDATE sessions SET owner = NULL WHERE id = 's2'");
  const orphan = write.entry({ id: "e", parentId: "absent", timestamp: 0, type: "custom", customType: "x" });
  const outcomes = await Promise.allSettled(
    sessions.map((session, at) => commit(session, write.set(APP, "new"), ...(at === 1 ? [orphan] : []))),
  );
  expect(outcomes.map(({ reason }) => reason?.name)).toEqual([
    undefined,
    CommitRefused.name,
    "OwnershipLost",
    undefined,
  ]);
  const stored = await postgres.sql(
    url,
    "SELECT id FROM sessions JOIN session_values ON session = number ORDER BY id",
  );
  expect(stored).toEqual([{ id: "s0" }, { id: "s3" }]);
});

test("a commit that waits for a lock holds up no other", async () => {
  const { url, sessions } = await openMany(3);
  const obstacle = new pg.Client({ connectionString: url });
  onTestFinished(() => obstacle.end());
  await obstacle.connect();
  await obstacle.query(
    `BEGIN; SELECT FROM ${new URL(url).searchParams.get("schema")}.sessions WHERE id = 's1' FOR UPDATE`,
  );
  const [first, locked, last] = sessions.map((session) => commit(session, write.set(APP, "new")));
  await Promise.all([first, last]);
  await commit(sessions[0], write.set(APP, "newer"));
  expect(sessions.map(({ lastSeq }) => lastSeq)).toEqual([2, 0, 1]);
  await obstacle.query("ROLLBACK");
  await locked;
  expect(await sessions[1].getValue(APP)).toBe("new");
});

test("a commit that begins or ends an operation is its own sync, and survives a crash of the server", async () => {
  const { url, proxy, sessions } = await openMany(1);
  await sessions[0].setValue(PENDING, 1);
  expect(proxy.sent).toHaveLength(1);
  await postgres.server.stop("immediate");
  await postgres.server.start();
  expect(await postgres.sql(url, "SELECT pending FROM sessions")).toEqual([{ pending: true }]);
  // That proof is of its own moment only.
  await postgres.sql(url, "DROP TABLE keelson_format");
  await eventually(() => expect(sessions[0].sync()).rejects.toThrow(/dropped or replaced/));
});

test.for([
  ["a result", value("keelson.result", "run"), { kind: "completed" }],
  ["a message that was taken back", value("keelson.send", "sent"), { cancelled: true }],
])("%s that another process has glanced at survives a crash of the server", async ([, address, news]) => {
  const { url, sessions } = await openMany(1);
  const other = await postgresStore(url);
  onTestFinished(() => other.close());
  await commit(sessions[0], write.set(address, news));
  expect(await other.glance("s0").getValue(address)).toEqual(news);
  await postgres.server.stop("immediate");
  await postgres.server.start();
  expect(await postgres.sql(url, "SELECT json FROM session_values")).toEqual([
    { json: JSON.stringify(news) },
  ]);
});

test("what a view shows survives a crash of the server once it is synced, and a sync after the crash fails", async () => {
  const { url, sessions } = await openMany(1);
  const other = await openRepo(url);
  await commit(sessions[0], write.set(value("app"), "shown"));
  const view = await other.open("s0", { readOnly: true });
  await view.sync();
  await postgres.server.stop("immediate");
  await postgres.server.start();
  expect(await postgres.sql(url, "SELECT json FROM session_values")).toEqual([{ json: '"shown"' }]);
  await eventually(() => other.list());
  await expect(view.sync()).rejects.toMatchObject({ name: "StoreFailed" });
});
