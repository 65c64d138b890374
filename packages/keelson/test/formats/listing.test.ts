// What a list says of the sessions of 0.1.0, and of a backend that was written for it.
import { statSync } from "node:fs";
import { join } from "node:path";
import { AgentHarness, memoryRepo, memoryStore, Repo, value } from "keelson";
import { scriptedModels } from "keelson/testing";
import pg from "pg";
import { expect, onTestFinished, test, vi } from "vitest";
import { withSql } from "../../../storage-sqlite/test/setup.ts";
import { SESSION_ID } from "./agent.mjs";
import { openStore } from "./open.mjs";
import { useSamples } from "./sample.ts";

const copies = useSamples();
const LATER = Date.UTC(2100, 0, 1);

async function all(items) {
  const found = [];
  for await (const item of items) found.push(item);
  return found;
}

function useTime(time) {
  const now = vi.spyOn(Date, "now").mockReturnValue(time);
  onTestFinished(() => now.mockRestore());
  return (later) => now.mockReturnValue(later);
}

/** The sample ends with values of its application, which have no time. */
async function dropOwnValues(backend, location) {
  const sql = ["session_values", "list_items"]
    .map((table) => `DELETE FROM ${table} WHERE namespace NOT LIKE 'keelson.%'`)
    .join(";");
  if (backend === "sqlite") withSql(location, (database) => database.exec(sql));
  if (backend !== "postgres") return;
  const client = new pg.Client(location);
  await client.connect();
  await client
    .query(`SET search_path = ${location.split("?schema=")[1]}; ${sql}`)
    .finally(() => client.end());
}

test.for(Object.keys(copies))(
  "a %s session of format 1 is listed alike before and after its migration",
  async (backend) => {
    const location = copies[backend]("0.1.0");
    await dropOwnValues(backend, location);
    const repo = await openStore(backend, location);
    onTestFinished(() => repo.close());
    const records = await all(repo.export(SESSION_ID));
    const lastEntryAt = records.findLast(({ entry }) => entry).entry.timestamp;
    const [{ createdAt }] = await repo.list();
    const info = { id: SESSION_ID, createdAt, pending: true, status: "waiting", lastRunFailed: false };
    const activeAt = Math.max(createdAt, lastEntryAt);
    expect(await repo.list({ status: "waiting", order: "newest" })).toEqual([{ ...info, activeAt }]);
    expect(await repo.list({ status: "idle" })).toEqual([]);

    const fileTime = backend === "jsonl" && Math.floor(statSync(join(location, "+sample.jsonl")).mtimeMs);
    useTime(LATER);
    await repo.migrate();
    const migrated = [{ ...info, activeAt: fileTime || activeAt }];
    expect(await repo.list()).toEqual(migrated);
    await (await repo.open(SESSION_ID)).close();
    expect(await repo.list()).toEqual(migrated);
  },
);

test.for(Object.keys(copies).filter((backend) => backend !== "jsonl"))(
  "a %s session whose last write has no time is active when it is migrated",
  async (backend) => {
    const repo = await openStore(backend, copies[backend]("0.1.0"));
    onTestFinished(() => repo.close());
    expect(await repo.list({ activeBefore: LATER })).toEqual([]);
    useTime(LATER);
    await repo.migrate();
    expect(await repo.list()).toMatchObject([{ activeAt: LATER }]);
  },
);

/** A repo of three sessions, made a second apart. */
async function fill(repo) {
  const setTime = useTime(0);
  const answers = { b: ["ok", { error: "No." }], c: [{ error: "No." }, "ok"], a: ["ok"] };
  for (const [index, [id, script]] of Object.entries(answers).entries()) {
    setTime(1000 * (index + 1));
    const session = await repo.create({ id });
    const { harness } = await AgentHarness.create({ session, models: scriptedModels(script) });
    for (const _ of script) await harness.prompt("Hi");
    if (id === "c") await session.setValue(value("app"), 1);
    await harness.close();
  }
  return repo;
}

test("an export of format 1 gains the row of a last run that failed", async () => {
  const [source, repo] = [await fill(memoryRepo()), memoryRepo()];
  for (const id of ["a", "b", "c"]) {
    const records = await all(source.export(id));
    await repo.import(
      id,
      records.filter(({ namespace }) => namespace !== "keelson.index"),
    );
  }
  expect(await repo.list({ lastRunFailed: true })).toMatchObject([{ id: "b" }]);
});

test("a backend that lists only what 0.1.0 did gives the same answers, and no session of unknown age as old", async () => {
  const store = memoryStore();
  const list = async ({ pending, prefix, cursor, limit }) =>
    (await store.list({ pending, prefix, cursor, limit })).map(({ id, createdAt, pending }) => ({
      id,
      createdAt,
      pending,
    }));
  const [full, bare] = [await fill(new Repo(store)), new Repo({ ...store, list })];
  const [newest] = await full.list({ order: "newest" });
  const queries = [
    {},
    { cursor: "a", limit: 1 },
    { lastRunFailed: true, limit: 1 },
    { order: "newest", cursor: newest, limit: 1 },
  ];
  for (const query of queries) expect(await bare.list(query)).toEqual(await full.list(query));
  expect((await bare.list({ activeBefore: LATER })).map(({ id }) => id)).toEqual(["a", "b"]);
});

test.each([
  [{ order: "latest" }, "order is latest"],
  [{ status: ["idle", "failed"] }, "status is failed"],
  [{ activeBefore: "1d" }, "activeBefore is not a time"],
  [{ order: "newest", cursor: "a" }, "cursor is not a listed session"],
  [{ lastRunFailed: "yes" }, "lastRunFailed is yes"],
])("list(%j) is refused", async (query, message) => {
  await expect(memoryRepo().list(query)).rejects.toMatchObject({
    name: "InvalidInput",
    message: expect.stringContaining(message),
  });
});
