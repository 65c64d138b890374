import { messageText, ok, SendCancelled, subagent, systemClock, unwrap } from "keelson";
import { scriptedModels } from "keelson/testing";
import { expect } from "vitest";
import { gate, tool } from "../../keelson/test/support.ts";
import { workRows } from "../../session/test/work-rows.ts";
import { eventually, usePostgres } from "../../storage-postgres/test/setup.ts";
import { newStore, parked, released, throughTakeover } from "./store.ts";
import { agentWith, answer, join } from "./support.ts";

const { postgres, test } = usePostgres("the tests of waits and timers on a cluster");

const HOUR_MS = 3_600_000;
/** A session that is only idle stays for longer than a test, so one that leaves does so because it waits. */
const LONG_STAY = { idleMs: HOUR_MS / 2 };
const text = async (sent) => messageText((await answer(sent)).finalMessage);

/** An agent whose tool waits an hour for a payment, on a clock that can be put forward. `log` gets each outcome. */
function billing() {
  const self = { log: [], aheadMs: 0 };
  const clock = { ...systemClock, now: () => Date.now() + self.aheadMs };
  async function bill(_args, call) {
    const paid = (await call.waitFor("paid", { timeoutMs: HOUR_MS })) ?? "timeout";
    await call.step("log", () => self.log.push(paid));
    return `${paid}`;
  }
  const tools = [tool("bill", bill, { replay: "safe" }), tool("ask", undefined, { external: true })];
  return Object.assign(self, { agent: agentWith(tools, { clock }) });
}

test("a signal races its timeout and an abort, in both orders, and is taken once", async () => {
  const { url, sql } = await newStore(postgres);
  const bill = billing();
  // No drive begins until both rivals are stored.
  let bothIn = gate();
  bothIn.resolve();
  const onOpen = (harness) => harness.hooks.on("before_drive", () => bothIn);
  await join(url, { agent: bill.agent, onOpen, ...LONG_STAY });
  const front = await join(url);
  const signal = async () => unwrap(await front.signal("s", "paid", 5));
  const abort = async () => unwrap(await front.abort("s"));
  const timeout = () => {
    bill.aheadMs += HOUR_MS;
  };
  const races = [
    [[signal, timeout], "completed", [5]],
    [[timeout, signal], "completed", ["timeout"]],
    [[signal, abort], "aborted", []],
    [[abort, signal], "aborted", []],
  ];
  for (const [steps, kind, log] of races) {
    const sent = await front.send("s", "use bill");
    await parked(sql, front);
    bothIn = gate();
    for (const step of steps) await step();
    bothIn.resolve();
    expect([(await answer(sent)).kind, bill.log]).toEqual([kind, log]);
    // A signal that lost goes to the next wait. Were one left over, the next race would not begin.
    if (log[0] !== 5) expect(await text(front.send("s", "use bill"))).toBe("re: 5");
    bill.log = [];
  }
  await front.send("s", "use bill");
  await parked(sql, front);
});

test("a signal races a takeover, in both orders, and is taken once", async () => {
  const { url, sql } = await newStore(postgres);
  const bill = billing();
  const nodes = { agent: bill.agent, worker: await join(url, { agent: bill.agent }) };
  const front = await join(url);
  const first = await front.send("s", "use bill");
  await parked(sql, front);
  const reply = await throughTakeover({ url, sql }, nodes, () =>
    front.signal("s", "paid", 1, { id: "hook" }),
  );
  expect([reply, await text(first)]).toEqual([{ id: "hook", duplicate: false }, "re: 1"]);
  expect(unwrap(await front.signal("s", "paid", 1, { id: "hook" })).duplicate).toBe(true);

  const second = await front.send("s", "use bill");
  await parked(sql, front);
  await nodes.worker.close();
  const late = front.signal("s", "paid", 2);
  await Promise.all([join(url, { agent: bill.agent }), join(url, { agent: bill.agent })]);
  expect([unwrap(await late).duplicate, await text(second)]).toEqual([false, "re: 2"]);
  await front.send("s", "use bill");
  await parked(sql, front);
  expect(bill.log).toEqual([1, 2]);
});

test("a command that is repeated by the next worker answers as the first attempt would have", async () => {
  const { url, sql } = await newStore(postgres);
  const { agent } = billing();
  const nodes = { agent, worker: await join(url, { agent }) };
  const front = await join(url);
  const repeated = (call) => throughTakeover({ url, sql }, nodes, call);

  const asked = await front.send("s", "use ask");
  const [{ invocationId }] = await parked(sql, front);
  expect(await repeated(() => front.resolve("s", invocationId, "42"))).toEqual({ duplicate: false });
  expect(await repeated(() => front.resolve("s", invocationId, "42"))).toEqual({ duplicate: true });
  expect(await text(asked)).toBe("re: 42");

  const delayed = await repeated(() => front.send("s", "later", { notBefore: Date.UTC(9999, 0) }));
  const cancelled = delayed.answer().catch((error) => error);
  expect(await repeated(() => front.cancelQueued("s", delayed.entryId))).toBe("cancelled");
  expect([delayed.duplicate, await cancelled]).toEqual([false, expect.any(SendCancelled)]);

  unwrap(await front.schedule("new", "daily", { cron: "0 9 * * *", message: "report" }));
  expect(await repeated(() => front.unschedule("new", "daily"))).toEqual({ removed: true });
  expect(unwrap(await front.unschedule("new", "daily"))).toEqual({ removed: false });
});

test("a retry that is repeated by the next worker starts one run, and is reported as made", async () => {
  const { url, sql } = await newStore(postgres);
  const models = scriptedModels(() => ({ error: { message: "bad key", retryable: false } }));
  const agent = () => ({ models });
  const [worker, front] = await Promise.all([join(url, { agent }), join(url)]);
  const { runId } = await answer(front.send("s", "hi"));
  const retry = () => front.retry({}).then(ok);
  expect(await throughTakeover({ url, sql }, { agent, worker }, retry)).toMatchObject({
    retried: [{ runId }],
  });
  await eventually(async () =>
    expect((await front.repo.runs()).runs).toMatchObject([{ status: "failed" }, { runId }]),
  );
});

test("a background subagent wakes its parent from another worker, and an abort of one is repeated as it was", async () => {
  const { url, sql } = await newStore(postgres);
  const ask = tool("ask", undefined, { external: true });
  const helper = subagent({
    name: "helper",
    description: "Helps",
    systemPrompt: "Help",
    tools: [ask],
    background: true,
  });
  const models = scriptedModels(({ messages }) => {
    const last = messageText(messages.at(-1));
    return last.startsWith("use ")
      ? { toolCalls: [{ name: last.slice(4), args: { task: "use ask" } }] }
      : "Done.";
  });
  const [told, results] = [[], []];
  const options = {
    agent: () => ({ models, tools: [helper] }),
    onWait: (wait) => told.push(wait),
    onResult: ({ lane }) => results.push(lane),
  };
  const [first, front] = await Promise.all([join(url, options), join(url)]);
  await answer(front.send("s", "use helper"));
  await eventually(() => expect(told).toHaveLength(1));
  await first.close();
  const nodes = { agent: options.agent, worker: await join(url, options) };
  unwrap(await front.resolve("s", told[0].invocationId, "42"));
  await eventually(() => expect(results).toEqual(["main", "main"]));

  await answer(front.send("s", "use helper"));
  await eventually(() => expect(told).toHaveLength(2));
  const { operationId, background } = await throughTakeover({ url, sql }, nodes, () => front.abort("s"));
  expect(background).toMatchObject([{ id: operationId, lane: told[1].lane }]);
  await eventually(async () => expect(await workRows(front.repo)).toEqual([]));
  expect((await front.abort("s")).error.name).toBe("NothingToAbort");
  expect(results).toEqual(["main", "main", "main"]);
});

test("a slot has one job however often its session is visited, and fires once on three workers", async () => {
  const { url, sql } = await newStore(postgres);
  // The workers' clock is two seconds short of a slot that has passed for the database, whose index calls it due.
  const slotAt = Math.floor(Date.now() / 60_000) * 60_000;
  let now = slotAt - 2000;
  const clock = { ...systemClock, now: () => now };
  const results = [];
  const options = { agent: agentWith([], { clock }), onResult: (result) => results.push(result), idleMs: 0 };
  const workers = await Promise.all([1, 2, 3].map(() => join(url, options)));
  const schedule = { cron: `${new Date(slotAt).getUTCMinutes()} * * * *`, message: "report" };
  for (const worker of workers) {
    expect(unwrap(await worker.schedule("s", "hourly", schedule)).nextAt).toBe(slotAt);
    await released(sql);
  }
  const jobsFor = (at) => sql(`SELECT FROM job WHERE data->>'wake' LIKE '%${at}%' AND state = 'created'`);
  expect(await jobsFor(slotAt)).toHaveLength(1);

  now = slotAt;
  // Each worker is woken for it at once.
  await Promise.all(workers.map((worker) => worker.schedule("s", "hourly", schedule)));
  await eventually(async () => expect(await jobsFor(slotAt + HOUR_MS)).toHaveLength(1));
  await eventually(async () => expect(await jobsFor(slotAt)).toEqual([]));
  expect(results.map(({ finalMessage }) => messageText(finalMessage))).toEqual(["re: report"]);
  expect(workers.flatMap(({ errors }) => errors)).toEqual([]);
});

test("a worker with no onWait leaves a wait alone, and one with it is told until it has answered", async () => {
  const { url, sql } = await newStore(postgres);
  let opens = 0;
  const { agent } = billing();
  const plain = await join(url, { agent, onOpen: () => opens++, ...LONG_STAY });
  const front = await join(url);
  const sent = await front.send("s", "use ask");
  const waits = await parked(sql, front);
  await plain.close();
  const told = [];
  async function onWait(wait, id) {
    if (told.push(wait) === 1) throw new Error("The pager is down.");
    unwrap(await worker.resolve(id, wait.invocationId, "42"));
  }
  const worker = await join(url, { agent, onWait, concurrency: 1 });
  expect([await text(sent), told, opens]).toEqual(["re: 42", [...waits, ...waits], 1]);
  expect(worker.errors.map(({ message }) => message)).toEqual(["The pager is down."]);
});

test("a message does not queue behind the sessions that are due", async () => {
  const { url, sql } = await newStore(postgres);
  const front = await join(url);
  const nap = tool("nap", (_args, call) => call.sleep("nap", 1000), { replay: "safe" });
  const ids = Array.from({ length: 8 }, (_, index) => `s${index}`);
  // On this clock no sleep ends, and each leaves a job of pg-boss for a second later.
  const startedAt = Date.now();
  const first = await join(url, {
    agent: agentWith([nap], { clock: { ...systemClock, now: () => startedAt } }),
  });
  await Promise.all(ids.map((id) => first.send(id, "use nap")));
  await eventually(async () =>
    expect(await front.repo.scanIndex({ prefix: "wait/sleep/" })).toHaveLength(ids.length),
  );
  // A session that is cut off by the close would have no job, and wait for a sweep.
  await released(sql);
  await first.close();
  const count = async (rows) => (await sql(`SELECT FROM ${rows}`)).length;
  await eventually(async () => expect(await count("job WHERE start_after > now()")).toBe(0));

  const sent = front.send("person", "hello");
  await eventually(async () => expect(await count("job WHERE singleton_key LIKE '%person'")).toBe(1));
  const answered = [];
  await join(url, { agent: agentWith([nap]), onResult: (_result, id) => answered.push(id), concurrency: 1 });
  await eventually(() => expect(answered.toSorted()).toEqual(["person", ...ids].sort()));
  expect([(await sent).ok, answered.indexOf("person") < 3]).toEqual([true, true]);
});

test("more delayed messages than memory holds are each delivered once and in order, after their worker has gone", async () => {
  const url = postgres.newUrl();
  const at = Date.now() - 1000;
  // Postgres indexes so long a name by its hash.
  const lane = "a long name ".repeat(30);
  const first = await join(url, {
    agent: agentWith([], { clock: { ...systemClock, now: () => at - 1000 } }),
  });
  const places = Array.from({ length: 120 }, (_, index) => (index * 37) % 120);
  const send = async (place) => unwrap(await first.send("s", `${place}`, { lane, notBefore: at + place }));
  const receipts = await Promise.all(places.map(send));
  for (const place of [110, 3]) {
    const receipt = receipts[places.indexOf(place)];
    const answer = receipt.answer().catch((error) => error.name);
    expect(unwrap(await first.cancelQueued("s", receipt.entryId, { lane }))).toBe("cancelled");
    expect(await answer).toBe("SendCancelled");
  }
  await first.close();

  const results = [];
  const options = {
    agent: agentWith([], { followUpMode: "all" }),
    onResult: (result) => results.push(result),
  };
  const workers = await Promise.all([1, 2].map(() => join(url, options)));
  await eventually(() =>
    expect(results.map(({ finalMessage }) => messageText(finalMessage))).toContain("re: 119"),
  );
  const watch = await workers[0].watch("s", { lane });
  watch.unsubscribe();
  const { transcript, timers } = watch.snapshot;
  const said = transcript
    .filter(({ message }) => message.role === "user")
    .map(({ message }) => messageText(message));
  expect(said).toEqual([...places.keys()].filter((place) => place !== 3 && place !== 110).map(String));
  expect([timers, [first, ...workers].flatMap(({ errors }) => errors)]).toEqual([undefined, []]);
});

test("a backoff whose question is over does not take the place of a later timer's wake", async () => {
  const { url, sql } = await newStore(postgres);
  const refused = gate();
  const node = await join(url, {
    agent: billing().agent,
    idleMs: 0,
    async onWait({ invocationId }, id) {
      unwrap(await node.resolve(id, invocationId, "answered"));
      refused.resolve();
      throw new Error("It failed after it had answered.");
    },
  });
  const notBefore = Date.now() + HOUR_MS;
  unwrap(await node.send("s", "later", { notBefore }));
  await released(sql);
  await sql("DELETE FROM job");
  unwrap(await node.send("s", "use ask"));
  await refused;
  await eventually(async () => {
    const jobs = await sql("SELECT data FROM job");
    expect(jobs.map(({ data }) => JSON.parse(data.wake).at)).toContain(notBefore);
  });
});
