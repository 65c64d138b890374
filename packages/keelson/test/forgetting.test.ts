import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import {
  createHost,
  jsonlRepo,
  memoryRepo,
  memoryStore,
  Repo,
  sqliteRepo,
  sqliteStore,
  unwrap,
  value,
  withAbortSignal,
} from "keelson";
import { scriptedModels } from "keelson/testing";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { obedient, until } from "../../runtime/test/support.ts";
import { gate, tempDir, tool } from "./support.ts";

const DAY = 86_400_000;
const REPOS = { sqlite: (directory) => sqliteRepo(join(directory, "agent.db")), jsonl: jsonlRepo };
const ids = async (repo) => (await repo.list()).map(({ id }) => id);

/** The files that have this text in their bytes or their names. */
const holders = (directory, text) =>
  readdirSync(directory, { recursive: true }).filter((name) => {
    const path = join(directory, name);
    return name.includes(text) || (statSync(path).isFile() && readFileSync(path).includes(text));
  });

function daysPass(days) {
  vi.setSystemTime(Date.now() + days * DAY);
  onTestFinished(() => vi.useRealTimers());
}

async function addSessions(repo, ...names) {
  for (const id of names) {
    const session = await repo.create({ id });
    await session.setValue(value("note"), `of ${id}`);
    await session.close();
  }
}

describe.each(Object.keys(REPOS))("on %s", (backend) => {
  async function site(options = {}) {
    const directory = tempDir();
    const repo = await REPOS[backend](directory);
    const started = gate();
    const tools = [
      tool("refund", () => "done", { approval: true }),
      tool(
        "work",
        async (_args, call) => {
          await call.step("memo", () => "a secret memo");
          started.resolve();
          return new Promise(() => {});
        },
        { replay: "safe" },
      ),
    ];
    const host = createHost({
      repo,
      agent: () => ({ models: scriptedModels(obedient), tools }),
      idleMs: 0,
      ...options,
    });
    onTestFinished(() => host.close({ timeoutMs: 0 }).then(() => repo.close()));
    const say = async (id, text, more) => unwrap(await host.send(id, text, more));
    return { directory, repo, host, say, started };
  }

  test("host.delete of a session at work leaves none of its bytes", async () => {
    const { directory, host, say, started } = await site();
    await (await say("kept", "harmless")).answer();
    const who = { actor: "secret-actor", metadata: { key: "secret" } };
    await (await say("secret-id", "a secret ".repeat(2000), who)).answer();
    await say("secret-id", "call work", who);
    await started;
    await say("secret-id", "a secret, queued", who);
    await say("secret-id", "a secret, delayed", { notBefore: Date.now() + DAY });
    unwrap(await host.signal("secret-id", "paid", "a secret value"));
    const watch = await host.watch("secret-id");
    expect(holders(directory, "secret")).not.toEqual([]);
    unwrap(await host.delete("secret-id"));
    expect(holders(directory, "secret")).toEqual([]);
    expect((await watch.ended).name).toBe("SessionNotFound");
    expect(holders(directory, "harmless")).not.toEqual([]);
  });

  test("prune erases the idle sessions of a prefix, and none with work, a writer or recent activity", async () => {
    const onResult = (_result, id) => id === "a/undelivered" && Promise.reject(new Error("Not now"));
    const { directory, repo, host, say } = await site({ onResult, onError() {} });
    for (const id of ["a/secret-1", "a/secret-2", "a/held", "a/recent", "a/undelivered", "b/other"])
      await (await say(id, `hello from ${id}`, { actor: id })).answer();
    await say("a/waiting", "call refund");
    await say("a/delayed", "later", { notBefore: Date.now() + 100 * DAY });
    unwrap(await host.schedule("a/scheduled", "yearly", { cron: "0 0 1 1 *", message: "hello" }));
    await until(async () => expect(await repo.list({ status: "waiting" })).toHaveLength(1));
    await host.close();
    daysPass(31);
    await repo.open("a/held");
    const recent = await repo.open("a/recent");
    await recent.setValue(value("seen"), true);
    await recent.close();

    const options = { idleForMs: 30 * DAY, prefix: "a/" };
    expect(await repo.prune({ ...options, idleForMs: 32 * DAY })).toEqual({ deleted: [], skipped: [] });
    expect((await repo.prune({ ...options, dryRun: true })).deleted).toEqual([
      "a/held",
      "a/secret-1",
      "a/secret-2",
    ]);
    expect(await ids(repo)).toHaveLength(9);
    expect(await repo.prune(options)).toEqual({ deleted: ["a/secret-1", "a/secret-2"], skipped: ["a/held"] });
    expect(holders(directory, "secret")).toEqual([]);
    expect(await ids(repo)).toHaveLength(7);
    expect((await repo.runs({ status: "completed" })).runs).toHaveLength(4);
  });

  test("a prune spares what becomes active meanwhile, erases what it has deleted when it is stopped, and can be repeated", async () => {
    const directory = tempDir();
    const repo = await REPOS[backend](directory);
    onTestFinished(() => repo.close());
    await addSessions(repo, "1-secret", "2-busy", "3-secret", "4-rest");
    daysPass(2);
    const busy = await repo.open("2-busy");
    const stop = new AbortController();
    const heard = [];
    let touched: unknown;
    const onProgress = (id) => {
      touched ??= busy.setValue(value("seen"), true).then(() => busy.close());
      if (heard.push(id) === 2) stop.abort();
    };
    const stopped = await repo
      .prune({ idleForMs: DAY, onProgress }, withAbortSignal(stop.signal))
      .catch((error) => error);
    await touched;
    expect([stopped, heard]).toEqual([stop.signal.reason, ["1-secret", "3-secret"]]);
    expect(holders(directory, "secret")).toEqual([]);
    expect(await repo.prune({ idleForMs: DAY })).toEqual({ deleted: ["4-rest"], skipped: [] });
    expect(await ids(repo)).toEqual(["2-busy"]);
  });
});

test.each(["list", "revisions"])(
  "a commit that comes just after a prune's call of %s saves its session",
  async (method) => {
    const store = memoryStore();
    let interfere: unknown;
    const repo = new Repo({
      ...store,
      async [method](...args) {
        const found = await store[method](...args);
        await interfere?.();
        return found;
      },
    });
    await addSessions(repo, "s");
    daysPass(2);
    let calls = 0;
    for (const at of method === "list" ? [1, 2] : [1]) {
      calls = 0;
      daysPass(2);
      interfere = async () => {
        if (++calls !== at) return;
        const session = await repo.open("s");
        await session.setValue(value("seen"), at);
        await session.close();
      };
      expect(await repo.prune({ idleForMs: DAY })).toEqual({ deleted: [], skipped: ["s"] });
    }
  },
);

test("a prune rebuilds a SQLite file once, though another repo opens sessions beside it", async () => {
  const directory = tempDir();
  const path = join(directory, "agent.db");
  const store = await sqliteStore(path);
  const other = await sqliteRepo(path);
  const repo = new Repo({
    ...Object.fromEntries(
      ["list", "revisions", "migrate", "close"].map((name) => [name, store[name].bind(store)]),
    ),
    deleteMany: (work, context) =>
      store.deleteMany(
        (remove) =>
          work((...args) => remove(...args).finally(async () => (await other.open("live")).close())),
        context,
      ),
  });
  onTestFinished(() => Promise.all([repo.close(), other.close()]));
  await addSessions(other, "live", ...Array.from({ length: 20 }, (_, n) => `secret-${n}`));
  daysPass(2);
  // Each rebuild has a thread of its own.
  let rebuilds = 0;
  const count = () => rebuilds++;
  process.on("worker", count);
  const { deleted } = await repo
    .prune({ idleForMs: DAY, prefix: "secret" })
    .finally(() => process.off("worker", count));
  expect([deleted.length, rebuilds, holders(directory, "secret")]).toEqual([20, 1, []]);
});

test.each([
  [{}, /idleForMs is undefined/],
  [{ idleForMs: Number.NaN }, /idleForMs is NaN/],
  [{ idleForMs: -1 }, /idleForMs is -1/],
  [{ idleForMs: "30d" }, /idleForMs is 30d/],
  [{ idleForMs: 0, prefix: "" }, /prefix is empty/],
  [{ idleForMs: 0, prefix: null }, /prefix/],
  [{ idleForMs: 0, dryrun: true }, /dryrun/],
  [{ idleForMs: 0, dryRun: "yes" }, /dryRun/],
])("prune refuses %j, and deletes nothing", async (options, message) => {
  const repo = memoryRepo();
  await addSessions(repo, "s");
  daysPass(1);
  await expect(repo.prune(options)).rejects.toThrow(message);
  expect(await ids(repo)).toEqual(["s"]);
});
