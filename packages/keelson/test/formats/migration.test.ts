// From format 1 to 2, on the samples of 0.1.0. Each backend's own tests show that a live 0.1.0 is shut out.
import { execFile, execFileSync, spawnSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import Database from "better-sqlite3";
import { addUsage, memoryRepo, memoryStore, Repo } from "keelson";
import { describe, expect, onTestFinished, test } from "vitest";
import { findPostgres } from "../../../../scripts/postgres.mjs";
import { workRows } from "../../../session/test/work-rows.ts";
import { SESSION_ID } from "./agent.mjs";
import { openStore } from "./open.mjs";
import { expectResumes, SAMPLES, useSamples } from "./sample.ts";

const BIN = join(import.meta.dirname, "../../../cli/bin/keelson.js");
const FIRST_WRITER = join(import.meta.dirname, "first-writer.mjs");
const NEEDS_MIGRATION = { name: "MigrationNeeded", message: expect.stringContaining("run keelson migrate") };
/** The system calls by which each backend changes its store. PostgreSQL gets each statement in one write. */
const CHANGING_CALLS = {
  sqlite: ["pwrite64", "fsync", "fdatasync", "ftruncate", "unlink"],
  jsonl: ["mkdir", "unlink", "rmdir", "write", "pwrite64", "fsync", "fdatasync", "rename"],
  postgres: ["write", "writev"],
};

const OPEN_STATUSES = { aborting: "aborting", approval: "waiting" };

const copies = useSamples();
const run = promisify(execFile);
const bySeq = (records) => records.toSorted((a, b) => a.seq - b.seq);
const isRow = ({ namespace }) => namespace === "keelson.index";
const EXPORTED = readFileSync(join(SAMPLES, "0.1.0/export.jsonl"), "utf8").trim().split("\n").slice(1, -1);

async function open(backend, location) {
  const repo = await openStore(backend, location);
  onTestFinished(() => repo.close());
  return repo;
}

async function recordsOf(repo) {
  const records = [];
  for await (const record of repo.export(SESSION_ID)) records.push(record);
  return bySeq(records);
}

/** The index that the sample must have once it is migrated: all its pending work, due at once. */
function dueRows(records) {
  const keys = records.filter(({ namespace }) => namespace === "keelson.pending").map(({ key }) => key);
  expect(keys).toEqual(expect.arrayContaining(["lane/approval", expect.stringMatching(/^result\//)]));
  return keys.sort().map((key) => ({ sessionId: SESSION_ID, key: `due/0000000000000000/${key}`, value: 0 }));
}

/** The sample's runs and spend are found, as its records have them. */
async function expectIndexed(repo, records) {
  expect(await workRows(repo)).toEqual(dueRows(records));
  const valuesOf = (name) => records.filter(({ namespace }) => namespace === name).map(({ value }) => value);
  const ended = valuesOf("keelson.result").filter(({ operation }) => operation === "run");
  const open = valuesOf("keelson.op.meta").filter(({ kind }) => kind === "run");
  const statusOf = ({ id, parent }) =>
    parent || id === "subagent" ? "waiting" : (OPEN_STATUSES[id] ?? "resumable");
  const { runs } = await repo.runs();
  expect(runs.map(({ runId, status, subagent }) => [runId, status, subagent]).sort()).toEqual(
    [
      ...ended.map(({ runId, kind }) => [runId, kind, undefined]),
      ...open.map((meta) => [meta.id, statusOf(meta), meta.parent && true]),
    ].sort(),
  );
  const ledger = records.flatMap(({ row }) => row?.usage ?? []);
  expect((await repo.spend()).total).toEqual(ledger.reduce(addUsage));
}

/** The sample holds what it held, and its rows once each. */
async function expectMigrated(repo, before) {
  await expectIndexed(repo, before);
  const rows = await repo.scanIndex();
  await (await repo.open(SESSION_ID)).close();
  expect(await repo.scanIndex()).toEqual(rows);
  const after = await recordsOf(repo);
  expect(after.filter((record) => !isRow(record))).toEqual(before);
  expect(
    after
      .slice(before.length)
      .map(({ key }) => key)
      .sort(),
  ).toEqual(rows.flatMap(({ sessionId, key }) => (sessionId === SESSION_ID ? key : [])));
  expect(new Set(after.map(({ seq }) => seq)).size).toBe(after.length);
}

function runSql(backend, location, sql) {
  if (backend === "sqlite") return new Database(location).exec(sql).close();
  const [url, schema] = location.split("?schema=");
  const flags = ["--no-psqlrc", "--set=ON_ERROR_STOP=1", "-c", `SET search_path = ${schema}; ${sql}`, url];
  execFileSync(join(findPostgres(), "psql"), flags, { stdio: "pipe" });
}

function contentOf(backend, location) {
  if (backend === "sqlite") return readFileSync(location, "hex");
  if (backend === "jsonl")
    return [
      readdirSync(location, { recursive: true }),
      readFileSync(join(location, "+sample.jsonl"), "utf8"),
    ];
  const [url, schema] = location.split("?schema=");
  const dump = execFileSync(join(findPostgres(), "pg_dump"), [`--schema=${schema}`, url], {
    encoding: "utf8",
  });
  return dump.replace(/^\\(?:un)?restrict .*/gm, "");
}

describe.each(Object.keys(copies))("a %s store of format 1", (backend) => {
  const copy = () => copies[backend]("0.1.0");
  const asRead = async () => recordsOf(await open(backend, copy()));
  const keelson = async (location, ...args) => {
    const store = backend === "jsonl" ? `jsonl:${location}` : location;
    return (await run(process.execPath, [BIN, ...args, "--store", store])).stdout;
  };

  test("is read, listed, exported and checked without a change, and says how to get its index", async () => {
    const location = copy();
    const before = contentOf(backend, location);
    const repo = await open(backend, location);
    expect(await repo.list()).toMatchObject([{ id: SESSION_ID, pending: true }]);
    expect(await recordsOf(repo)).toHaveLength(EXPORTED.length);
    expect(await repo.revisions([SESSION_ID, "missing"])).toEqual([expect.anything(), undefined]);
    for (const ask of [() => repo.scanIndex(), () => repo.runs(), () => repo.spend()])
      await expect(ask()).rejects.toMatchObject(NEEDS_MIGRATION);
    await repo.close();
    expect(await keelson(location, "export", "--session", SESSION_ID)).toMatch(
      /^\{"keelson":"export","format":1,/,
    );
    expect(await keelson(location, "check")).toContain("no problems");
    expect(contentOf(backend, location)).toEqual(before);
  });

  test("is migrated by keelson migrate, once", async () => {
    const location = copy();
    expect(await keelson(location, "migrate")).toBe("Migrated the store from format 1 to format 2.\n");
    expect(JSON.parse(await keelson(location, "migrate", "--json"))).toEqual({ from: 2, to: 2 });
    expect(await keelson(location, "check")).toContain("no problems");
    await expectMigrated(await open(backend, location), await asRead());
    expect(await keelson(location, "export", "--session", SESSION_ID)).toMatch(
      /^\{"keelson":"export","format":2,/,
    );
  });

  test.each([
    ["a new session", (repo) => repo.create({ id: "new" })],
    ["an import", (repo) => repo.import("new", [])],
    ["a fork, which holds a view meanwhile", (repo) => repo.fork(SESSION_ID)],
  ])("is migrated by %s, also for a repo that was open before", async (_, write) => {
    const location = copy();
    const [early, writer] = [await open(backend, location), await open(backend, location)];
    const before = await recordsOf(early);
    await expect(early.scanIndex()).rejects.toMatchObject(NEEDS_MIGRATION);
    await write(writer);
    await expectMigrated(early, before);
  });

  test.skipIf(backend === "jsonl")(
    "gains the rows of a long session, and passes over its damaged records",
    async () => {
      const location = copy();
      const result = `'{"operation":"run","runId":"old' || n || '","kind":"failed","lane":"main","startedAt":1,"endedAt":'
      || n || ',"usage":{"totalTokens":1,"cost":{"total":0}},"error":{"code":"hook_failed","message":"Why"}}'`;
      const charge = `'{"timestamp":' || n || ',"runId":"old' || (n / 7) || '","source":"tool","usage":{"input":1}}'`;
      const each =
        "WITH RECURSIVE counted (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counted WHERE n < 302)";
      const orDamage = (json) =>
        `CASE n WHEN 301 THEN '{' WHEN 302 THEN 'null' ELSE ${json} END FROM counted, sessions`;
      runSql(
        backend,
        location,
        `UPDATE sessions SET last_seq = 3000;
      ${each} INSERT INTO session_values (session, seq, namespace, key, json)
        SELECT number, 1000 + n, 'keelson.result', 'old' || n, ${orDamage(result)};
      ${each} INSERT INTO usage SELECT number, 2000 + (n + 2) % 303, 'old' || n, ${orDamage(charge)}`,
      );
      const repo = await open(backend, location);
      await repo.migrate();
      const { runs } = await repo.runs({ status: "failed", limit: 1000 });
      expect(runs.map(({ endedAt }) => endedAt)).toEqual(
        Array.from({ length: 300 }, (_, index) => 300 - index),
      );
      expect(runs[0].error).toEqual({ code: "hook_failed" });
      expect((await repo.spend({ until: 1000 })).total.input).toBe(300);
      expect((await repo.spend({ since: 10, until: 110 })).total.input).toBe(100);
    },
  );

  test("is migrated by a delete, which leaves no rows", async () => {
    const repo = await open(backend, copy());
    await repo.delete(SESSION_ID);
    expect([await repo.list(), await repo.scanIndex()]).toEqual([[], []]);
  });

  test("is migrated once by several processes at the same time", async () => {
    const location = copy();
    const repos = [await open(backend, location), await open(backend, location)];
    const commands = [1, 2, 3].map(() => keelson(location, "migrate"));
    await Promise.all([...commands, ...[...repos, ...repos].map((repo) => repo.migrate())]);
    await expectMigrated(repos[0], await asRead());
  });

  test("opens and resumes after a kill at each system call of its migration", { timeout: 600_000 }, async ({
    skip,
  }) => {
    const traceable = spawnSync("strace", ["-o", "/dev/null", "true"]).status === 0;
    skip(!traceable && process.env.CI !== "true", "strace is missing, or may not trace here");
    const before = await asRead();
    const formatsLeft = new Set();
    for (const call of CHANGING_CALLS[backend]) {
      for (let count = 1; ; count++) {
        const location = copy();
        if (!(await isKilledAt(call, count, backend, location))) break;
        const repo = await open(backend, location);
        const rows = await repo
          .scanIndex()
          .catch((error) => expect(error).toMatchObject(NEEDS_MIGRATION) && undefined);
        formatsLeft.add(rows ? 2 : 1);
        if (rows) await expectIndexed(repo, before);
        else expect(await recordsOf(repo), `${call} ${count}`).toEqual(before);
        await repo.migrate();
        await expectMigrated(repo, before);
        await expectResumes(repo);
        await repo.close();
      }
    }
    expect(formatsLeft).toEqual(new Set([1, 2]));
  });
});

/** Runs the first writer, with SIGKILL in place of one system call. False if it makes fewer calls than that. */
async function isKilledAt(call, count, backend, location) {
  // Each thread has its own count, and what goes through io_uring is no system call.
  const env = { ...process.env, UV_THREADPOOL_SIZE: "1", UV_USE_IO_URING: "0" };
  // Some processors have only the forms that end in "at".
  const calls = `/^${call}(at2?)?$`;
  // Node writes to wake its own threads too. Only the mark of a JSONL store is made by a plain write.
  const only = backend === "jsonl" && call === "write" ? ["-P", join(location, ".locks")] : [];
  const strace = [
    "-f",
    "-o",
    "/dev/null",
    ...only,
    "-e",
    `trace=${calls}`,
    "-e",
    `inject=${calls}:signal=KILL:when=${count}`,
  ];
  try {
    await run("strace", [...strace, process.execPath, FIRST_WRITER, backend, location, SESSION_ID], { env });
    return false;
  } catch (error) {
    if (error.signal !== "SIGKILL") throw error;
    return true;
  }
}

test("an export of format 1 gains its rows as it is imported", async () => {
  const repo = memoryRepo();
  const records = EXPORTED.map((line) => JSON.parse(line));
  await repo.import(SESSION_ID, records);
  await expectMigrated(repo, bySeq(records));
});

test("a store without a migration of its own gains the same rows", async () => {
  const store = memoryStore();
  const records = EXPORTED.map((line) => JSON.parse(line));
  await store.restore(SESSION_ID, records);
  const repo = new Repo({ ...store, migrate: undefined });
  await repo.migrate();
  await expectMigrated(repo, bySeq(records));
});
