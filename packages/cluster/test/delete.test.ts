import { offerCommand } from "@keelson/cluster";
import { messageText, SessionNotFound, unwrap } from "keelson";
import pg from "pg";
import { expect, onTestFinished, vi } from "vitest";
import { gate, tool } from "../../keelson/test/support.ts";
import { eventually, openRepo, usePostgres } from "../../storage-postgres/test/setup.ts";
import { agentWith, answer, join } from "./support.ts";

const { postgres, test } = usePostgres("the cluster's tests of delete");
const DELETED = { ok: true, value: { deleted: true } };
const failure = (promise) => promise.then(() => "no failure").catch((error) => error);

/** The tables that have this text anywhere in a row. */
async function tablesWith(url, text) {
  const tables = await postgres.sql(
    url,
    "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()",
  );
  const each = tables.map(
    ({ tablename }) => `SELECT '${tablename}' AS name FROM "${tablename}" t WHERE strpos(t::text, $1) > 0`,
  );
  return (await postgres.sql(url, each.join(" UNION "), [text])).map(({ name }) => name).sort();
}

function hangingTool() {
  const [started, late] = [gate(), gate()];
  return { started, late, work: tool("work", (_args, call) => started.resolve(call.signal) ?? late) };
}

test("a delete stops the worker on another node, and leaves nothing of the session in any table", async () => {
  const url = postgres.newUrl();
  const id = "ticket '$$-7f3a";
  const { started, late, work } = hangingTool();
  const worker = await join(url, { agent: agentWith([work]), idleMs: 0 });
  const caller = await join(url);
  await answer(caller.send("kept", "hello"));
  unwrap(await caller.send(id, "the SECRET, later", { notBefore: Date.now() + 3_600_000 }));
  await eventually(async () => expect(await tablesWith(url, "7f3a")).toContain("job"));
  const waits = [caller, worker].map((node) => failure(answer(node.send(id, "use work", { id: "m" }))));
  const signal = await started;
  const watches = [await caller.watch(id), await worker.watch(id)];
  // The reply to an abort holds the messages that it took out of the queue.
  unwrap(await caller.send(id, "the SECRET, queued"));
  unwrap(await caller.send(id, "use work", { lane: "side" }));
  unwrap(await caller.send(id, "the SECRET, drained", { lane: "side" }));
  unwrap(await caller.abort(id, { lane: "side" }));
  expect(await tablesWith(url, "SECRET")).toEqual(["commands", "session_values"]);

  expect(await caller.delete(id)).toEqual(DELETED);
  expect(signal.aborted).toBe(true);
  for (const end of [...waits, ...watches.map(({ ended }) => ended)])
    expect(await end).toBeInstanceOf(SessionNotFound);
  late.resolve("the SECRET, too late");
  expect((await caller.delete(id)).error).toBeInstanceOf(SessionNotFound);
  expect([await tablesWith(url, "SECRET"), await tablesWith(url, "7f3a")]).toEqual([[], []]);

  const [deleted, again] = [caller.delete("kept"), caller.send("kept", "again")];
  expect([await deleted, messageText((await answer(again)).finalMessage)]).toEqual([DELETED, "re: again"]);
  expect(await tablesWith(url, "hello")).toEqual([]);
  expect([worker.errors, caller.errors]).toEqual([[], []]);
});

test("it needs no worker, and refuses the commands that wait for one", async () => {
  const url = postgres.newUrl();
  const caller = await join(url);
  const sent = caller.send("s", "the SECRET");
  await eventually(async () => expect(await tablesWith(url, "SECRET")).toEqual(["commands"]));
  expect(await offerCommand(url, "s", { kind: "delete" })).toEqual(DELETED);
  expect((await sent).error.message).toMatch(/"s" was deleted/);
  expect(await tablesWith(url, "SECRET")).toEqual([]);
});

test("a worker that has seen a message does not make its session after the delete", async () => {
  const url = postgres.newUrl();
  const asked = [];
  const worker = await join(url, { agent: (id) => asked.push(id) && agentWith()() });
  await answer(worker.send("first", "hello"));
  // A row that is not committed holds up the worker just where it makes the session, and nobody else sees it.
  const schema = new URL(url).searchParams.get("schema");
  const obstacle = new pg.Client({ connectionString: url, options: `-c search_path=${schema}` });
  await obstacle.connect();
  await obstacle.query(
    "SET keelson.format = 2; BEGIN; INSERT INTO sessions (id, code_points) VALUES ('s', '{115}')",
  );
  const sent = worker.send("s", "hello");
  const blocked = () => postgres.sql(url, "SELECT FROM pg_locks WHERE NOT granted");
  await eventually(async () => expect(await blocked()).toHaveLength(1));
  expect(await worker.delete("s")).toEqual(DELETED);
  await obstacle.end();
  expect((await sent).error).toBeInstanceOf(SessionNotFound);
  await worker.close();
  expect(await postgres.sql(url, "SELECT id FROM sessions")).toEqual([{ id: "first" }]);
  expect([asked, worker.errors]).toEqual([["first"], []]);
});

test("a holder that hears no signal stops by itself", async () => {
  const url = postgres.newUrl();
  const { started, work } = hangingTool();
  const worker = await join(url, { agent: agentWith([work]) });
  const waiting = failure(answer(worker.send("s", "use work")));
  const signal = await started;
  await postgres.sql(url, "SET keelson.format = 2; DELETE FROM sessions");
  expect(await waiting).toBeInstanceOf(SessionNotFound);
  expect([signal.aborted, worker.errors]).toEqual([true, []]);
});

test("a delete frees the place of a session whose agent hangs", async () => {
  const asked = gate();
  let opens = 0;
  const agent = () => (opens++ === 0 ? (asked.resolve() ?? new Promise(() => {})) : agentWith()());
  const worker = await join(postgres.newUrl(), { agent, concurrency: 1 });
  const sent = worker.send("s", "hello");
  await asked;
  expect(await worker.delete("s")).toEqual(DELETED);
  expect((await sent).error).toBeInstanceOf(SessionNotFound);
  expect(messageText((await answer(worker.send("s", "again"))).finalMessage)).toBe("re: again");
  expect(worker.errors).toEqual([]);
});

test.for(["delete", "prune"])("repo.%s takes a session's replies and wakes too", async (method) => {
  const url = postgres.newUrl();
  const { started, work } = hangingTool();
  const worker = await join(url, { agent: agentWith([work], { limits: { abortGraceMs: 1 } }), idleMs: 0 });
  await answer(worker.send("kept", "hello"));
  const later = unwrap(await worker.send("a/7f3a", "later", { notBefore: Date.now() + 3_600_000 }));
  await eventually(async () => expect(await tablesWith(url, "7f3a")).toContain("job"));
  unwrap(await worker.cancelQueued("a/7f3a", later.entryId));
  const sent = unwrap(await worker.send("a/7f3a", "use work"));
  await started;
  unwrap(await worker.send("a/7f3a", "the SECRET, drained"));
  unwrap(await worker.abort("a/7f3a"));
  await sent.answer();
  await worker.close();
  expect(await tablesWith(url, "SECRET")).toContain("commands");

  const repo = await openRepo(url);
  await (method === "delete" ? repo.delete("a/7f3a") : repo.prune({ idleForMs: 0, prefix: "a/" }));
  expect([await tablesWith(url, "SECRET"), await tablesWith(url, "7f3a")]).toEqual([[], []]);
  expect(await tablesWith(url, "kept")).toContain("commands");
});

test("a prune goes by the database's clock, and spares a session whose message waits for a worker", async () => {
  const url = postgres.newUrl();
  const caller = await join(url);
  for (const id of ["called", "idle"]) await (await caller.repo.create({ id })).close();
  vi.setSystemTime(Date.now() + 7_200_000);
  onTestFinished(() => vi.useRealTimers());
  expect(await caller.repo.prune({ idleForMs: 3_600_000 })).toEqual({ deleted: [], skipped: [] });
  vi.useRealTimers();

  const sent = caller.send("called", "the message");
  await eventually(async () => expect(await tablesWith(url, "the message")).toEqual(["commands"]));
  expect(await caller.repo.prune({ idleForMs: 0 })).toEqual({ deleted: ["idle"], skipped: ["called"] });
  await join(url, { agent: agentWith() });
  expect(messageText((await answer(sent)).finalMessage)).toBe("re: the message");
});

test("a delete does not wait for onResult, whose late return leaves a new session of the id alone", async () => {
  const url = postgres.newUrl();
  const [entered, late] = [gate(), gate()];
  const told = [];
  const onResult = (result) =>
    told.push(messageText(result.finalMessage)) === 1 ? (entered.resolve() ?? late) : undefined;
  const worker = await join(url, { agent: agentWith(), onResult });
  const caller = await join(url);
  unwrap(await caller.send("s", "the SECRET", { id: "m" }));
  await entered;
  expect(await caller.delete("s")).toEqual(DELETED);
  expect(messageText((await answer(caller.send("s", "anew", { id: "m" }))).finalMessage)).toBe("re: anew");
  late.resolve();
  await eventually(async () => expect(await caller.repo.list({ pending: false })).toHaveLength(1));
  expect(told).toEqual(["re: the SECRET", "re: anew"]);
  expect([await tablesWith(url, "SECRET"), worker.errors]).toEqual([[], []]);
});

test("a send that races a delete is refused, is deleted, or begins a new session", async () => {
  const url = postgres.newUrl();
  const workers = [await join(url, { agent: agentWith() }), await join(url, { agent: agentWith() })];
  const deleter = await join(url);
  const race = async (n) => {
    const [id, worker] = [`s${n}`, workers[n % 2]];
    await answer(worker.send(id, "the SECRET"));
    const deleted = deleter.delete(id);
    for (let turn = 0; turn < n % 4; turn++) await worker.repo.revisions([id]);
    const ending = failure(worker.send(id, "racing").then((sent) => unwrap(sent).answer()));
    expect(await deleted).toEqual(DELETED);
    expect(String(await ending)).toMatch(/^(no failure|SessionNotFound)/);
    expect(messageText((await answer(deleter.send(id, "after"))).finalMessage)).toBe("re: after");
  };
  await Promise.all(Array.from({ length: 12 }, (_, n) => race(n)));
  expect([await tablesWith(url, "SECRET"), ...workers.map(({ errors }) => errors)]).toEqual([[], [], []]);
});
