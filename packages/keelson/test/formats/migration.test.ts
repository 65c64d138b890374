// From format 1 to 2, on the samples of 0.1.0. Each backend's own tests show that a live 0.1.0 is shut out.
import { execFile, execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { cpSync, readdirSync, readFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { promisify } from "node:util";
import Database from "better-sqlite3";
import { addUsage, memoryRepo, memoryStore, Repo } from "keelson";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { needStrace, stepThrough } from "../../../../scripts/faults/strace.mjs";
import { findPostgres } from "../../../../scripts/postgres.mjs";
import { createProgram } from "../../../cli/dist/program.js";
import { workRows } from "../../../session/test/work-rows.ts";
import { startProxy } from "../../../storage-postgres/test/proxy.ts";
import { tempDir } from "../support.ts";
import { SESSION_ID } from "./agent.mjs";
import { openStore } from "./open.mjs";
import { expectResumes, SAMPLES, useSamples } from "./sample.ts";

const BIN = join(import.meta.dirname, "../../../cli/bin/keelson.js");
const FIRST_WRITER = join(import.meta.dirname, "first-writer.mjs");
const NEEDS_MIGRATION = { name: "MigrationNeeded", message: expect.stringContaining("run keelson migrate") };
/** A system call or a request that each backend makes when its migration has begun, and not ended. */
const MIDDLE = { sqlite: /^pwrite64\(\d+<[^>]*-wal>.*, 2048, /, jsonl: /^rename/, postgres: /CLOSE sources/ };
/** The columns and rows of each of a schema's tables, and the names of its indexes. */
const EVERYTHING = `SELECT relname, relnatts, CASE relkind WHEN 'r' THEN
    query_to_xml(format('SELECT to_json(t)::text FROM %I t ORDER BY 1', relname), true, false, '') END
  FROM pg_class WHERE relnamespace = current_schema()::regnamespace ORDER BY 1`;
/** What differs between two copies that were treated alike: the schema's name, and times. */
const INCIDENTAL = /copy_\d+|\d{4}-\d\d-\d\dT[\d:.+-]+|"active_at":\d+/g;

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

/** Runs the command in this process, since loading it takes far longer than its work. */
async function outputOf(args) {
  let output = "";
  const write = vi.spyOn(process.stdout, "write").mockImplementation((text, ...rest) => {
    output += text;
    rest.find((argument) => typeof argument === "function")?.();
    return true;
  });
  await createProgram()
    .parseAsync(args, { from: "user" })
    .finally(() => write.mockRestore());
  expect(process.exitCode ?? 0).toBe(0);
  return output;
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
  const flags = [
    "--no-psqlrc",
    "--no-align",
    "--set=ON_ERROR_STOP=1",
    "-c",
    `SET search_path = ${schema}; ${sql}`,
    url,
  ];
  return execFileSync(join(findPostgres(), "psql"), flags, { stdio: "pipe" });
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
  const storeFlag = (location) => ["--store", backend === "jsonl" ? `jsonl:${location}` : location];
  const keelson = (location, ...args) => outputOf([...args, ...storeFlag(location)]);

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
    const commands = [1, 2, 3].map(() => run(process.execPath, [BIN, "migrate", ...storeFlag(location)]));
    await Promise.all([...commands, ...[...repos, ...repos].map((repo) => repo.migrate())]);
    await expectMigrated(repos[0], await asRead());
  });

  /** Checks a store whose first writer was cut short, and gives the format that it was left in. */
  async function expectRecovers(location, before, resumed = new Set()) {
    const repo = await open(backend, location);
    const rows = await repo
      .scanIndex()
      .catch((error) => expect(error).toMatchObject(NEEDS_MIGRATION) && undefined);
    const pages = backend === "sqlite" ? pagesOf(location) : location;
    if (rows) await expectIndexed(repo, before);
    else expect(await recordsOf(repo)).toEqual(before);
    await repo.migrate();
    await expectMigrated(repo, before);
    // Most kills leave SQLite with the same pages, and a run cannot tell those apart.
    if (!resumed.has(pages)) await expectResumes(repo);
    resumed.add(pages);
    await repo.close();
    return rows ? 2 : 1;
  }

  test("opens and resumes wherever its migration is cut short", async ({ skip }) => {
    needStrace(skip);
    const before = await asRead();
    const [formatsLeft, resumed] = [new Set(), new Set()];
    for await (const location of backend === "postgres"
      ? afterEachRequest(copy)
      : afterEachCall(backend, copy()))
      formatsLeft.add(await expectRecovers(location, before, resumed));
    expect(formatsLeft).toEqual(new Set([1, 2]));
  });

  test("opens and resumes after a SIGKILL in the middle of its migration", async ({ skip }) => {
    needStrace(skip);
    const location = copy();
    expect(await isKilledHalfWay(backend, location)).toBe(true);
    expect(await expectRecovers(location, await asRead())).toBe(1);
  });
});

/** What the database holds, with its log applied. */
function pagesOf(location) {
  const database = new Database(location, { readonly: true });
  try {
    return createHash("sha256").update(database.serialize()).digest("hex");
  } finally {
    database.close();
  }
}

function stepThroughFirstWrite(backend, location, onStop) {
  const programFor = (directory) => [FIRST_WRITER, backend, join(directory, basename(location)), SESSION_ID];
  return stepThrough(programFor, dirname(location), onStop);
}

async function isKilledHalfWay(backend, location) {
  const isHalfWay = (sent) => MIDDLE[backend].test(sent);
  if (backend !== "postgres")
    return stepThroughFirstWrite(backend, location, (call) => isHalfWay(call) && "kill");
  const proxy = await startProxy(location);
  const writer = run(process.execPath, [FIRST_WRITER, backend, proxy.url, SESSION_ID]);
  proxy.onRequest = (request) => (isHalfWay(request) && writer.child.kill("SIGKILL") ? "hold" : undefined);
  return writer.catch(({ signal }) => signal === "SIGKILL");
}

/** Copies of a store's files as they were after each system call by which the first writer changed them. */
async function* afterEachCall(backend, location) {
  const copies = [];
  await stepThroughFirstWrite(backend, location, () => {
    copies.push(join(tempDir(), basename(location)));
    cpSync(dirname(location), dirname(copies.at(-1)), { recursive: true });
  });
  yield* copies;
}

/** Each state that a server is left in when it hears nothing after one of the first writer's requests. */
async function* afterEachRequest(copy) {
  const seen = new Set();
  const content = (location) => `${runSql("postgres", location, EVERYTHING)}`.replaceAll(INCIDENTAL, "");
  let location = copy();
  const untouched = content(location);
  const proxy = await startProxy(location);
  for (let last = 1; ; last++) {
    let count = 0;
    proxy.onRequest = () => (++count >= last ? "drop" : undefined);
    await firstWrite(proxy.url.replace(/copy_\d+/, location.split("?schema=")[1])).catch((error) => {
      if (count < last) throw error;
    });
    const left = content(location);
    const isNew = !seen.has(left);
    seen.add(left);
    if (isNew) yield location;
    // A store that was left as it was serves again, which also shows that no lock is left on it.
    if (isNew || left !== untouched) location = copy();
    if (count < last) return;
  }
}

async function firstWrite(location) {
  const repo = await openStore("postgres", location);
  await repo.open(SESSION_ID).finally(() => repo.close());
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
