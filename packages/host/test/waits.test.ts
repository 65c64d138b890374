import { SendCancelled } from "@keelson/runtime";
import { messageText, unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { answerText, gate, obedient, tool, until } from "../../runtime/test/support.ts";
import { hosting, send, snapshotOf } from "./support.ts";

const HOUR_MS = 3_600_000;
const DAY_MS = 24 * HOUR_MS;
/** No scan: only the timer for the index's earliest row can wake a session. */
const UNSCANNED = { scanMs: 1e12 };

const answers = (site) => site.results.map(({ finalMessage }) => finalMessage && messageText(finalMessage));
const answered = (site, ...texts) => until(() => expect(answers(site)).toEqual(texts));

test("a delayed message is delivered while its session is open, and while another lane works", async () => {
  const site = await hosting();
  const host = site.start({ options: { tools: [tool("hang", () => gate())] }, ...UNSCANNED });
  await send(host, "s", "idle", { notBefore: site.clock.now() + 1000 });
  await site.clock.advance(1000);
  await answered(site, "re: idle");
  await send(host, "s", "call hang", { lane: "side" });
  await send(host, "s", "busy", { notBefore: site.clock.now() + 1000 });
  await site.clock.advance(1000);
  await answered(site, "re: idle", "re: busy");
  expect(site.opened).toEqual(["s"]);
});

test("a delayed message that is taken back ends the wait for its answer, and wakes nothing", async () => {
  const site = await hosting();
  const host = site.start({ idleMs: 0, ...UNSCANNED });
  const receipt = await send(host, "s", "later", { notBefore: site.clock.now() + HOUR_MS });
  await host.use("s", async () => {
    const answer = receipt.answer().catch((error) => error);
    await site.clock.advance(0);
    expect(unwrap(await host.cancelQueued("s", receipt.entryId))).toBe("cancelled");
    expect(await answer).toBeInstanceOf(SendCancelled);
  });
  await site.allClosed();
  site.opened = [];
  await site.clock.advance(DAY_MS);
  expect([site.opened, await site.pending()]).toEqual([[], []]);
});

test("a slot fires once with two hosts on a store, and the slots that no host saw fire as one", async () => {
  const site = await hosting();
  const daily = { cron: "0 9 * * *", message: "report" };
  const hosts = [site.start({ idleMs: 0, scanMs: HOUR_MS }), site.start({ idleMs: 0, scanMs: HOUR_MS })];
  for (const host of hosts) {
    unwrap(await host.schedule("s", "daily", daily));
    await site.allClosed();
  }
  await site.clock.advance(2 * DAY_MS);
  await answered(site, "re: report", "re: report");
  await Promise.all(hosts.map((host) => host.close()));
  await site.clock.advance(5 * DAY_MS);
  unwrap(await site.start({ idleMs: 0, ...UNSCANNED }).schedule("s", "daily", daily));
  await site.clock.advance(HOUR_MS);
  expect([site.results.length, site.errors]).toEqual([3, []]);
});

test.each([
  [{ cron: "0 25 * * *" }, "cannot be read"],
  [{ cron: "0 0 30 2 *" }, "names no time"],
  [{ cron: "0 9 * * *", timezone: "Mars/Olympus" }, "is not known"],
])("the schedule %j is refused before a session is made for it", async (recurrence, cause) => {
  const site = await hosting();
  const { error } = await site.start().schedule("s", "daily", { ...recurrence, message: "report" });
  expect([error.name, error.message, await site.repo.list()]).toEqual([
    "InvalidInput",
    expect.stringContaining(cause),
    [],
  ]);
});

test("a call does not overtake a schedule whose cron text is being checked", async () => {
  const host = (await hosting()).start();
  const set = host.schedule("s", "daily", { cron: "0 9 * * *", message: "report" });
  expect([unwrap(await host.unschedule("s", "daily")), (await set).ok]).toEqual([{ removed: true }, true]);
});

test("an external call is told after its approval, and the handler can answer both at once", async () => {
  const site = await hosting();
  const kinds = [];
  const onWait = async ({ kind, invocationId }, id) => {
    kinds.push(kind);
    unwrap(
      await (kind === "approval" ? host.approve(id, invocationId) : host.resolve(id, invocationId, "42")),
    );
  };
  const tools = [tool("ask", undefined, { external: true, approval: true })];
  const host = site.start({ options: { tools }, onWait, concurrency: 1 });
  // The clock stands still, so a backoff would never end.
  expect(await answerText(await send(host, "s", "call ask"))).toBe("re: 42");
  expect([kinds, site.errors]).toEqual([["approval", "external"], []]);
});

/** Waits an hour for a payment. `log` gets each outcome that it goes on with. */
function billing(more = {}, schema = undefined) {
  const log = [];
  async function execute(_args, call) {
    const paid = await call.waitFor("paid", { timeoutMs: HOUR_MS, schema });
    await call.step("log", () => log.push(paid ?? "timeout"));
    return `${paid ?? "timeout"}`;
  }
  return { log, options: { tools: [tool("bill", execute, { replay: "safe", ...more })] } };
}

/** Starts a run, and gives its receipt once it waits and its session is closed. */
async function waiting(site, host, text = "call bill") {
  const receipt = await send(host, "s", text);
  await until(async () => expect((await snapshotOf(host, "s")).operation.status).toBe("waiting"));
  await site.allClosed();
  return receipt;
}

/** Takes the only place of a host with a concurrency of one, so that it stores commands and drives nothing. */
async function occupy(host) {
  const [taken, leave] = [gate(), gate()];
  host.use("other", () => taken.resolve() ?? leave).catch(() => {});
  await taken;
  return leave.resolve;
}

test.each([
  ["a sleep", { replay: "safe" }, (_args, call) => call.sleep("nap", DAY_MS)],
  ["a signal", { replay: "safe" }, (_args, call) => call.waitFor("paid", { timeoutMs: DAY_MS })],
  ["an external result", { external: true, timeoutMs: DAY_MS }, undefined],
])("a run that waits for %s holds no lock, place or timer of its own", async (_, more, execute) => {
  const site = await hosting();
  const host = site.start({
    options: { tools: [tool("wait", execute, more)] },
    concurrency: 1,
    ...UNSCANNED,
  });
  await waiting(site, host, "call wait");
  await send(host, "t", "call wait");
  await until(() => expect(site.opened).toEqual(["s", "t"]));
  await site.clock.advance(10_000);
  expect([site.open.size, site.clock.timers.length]).toEqual([0, 2]);
  await site.clock.advance(DAY_MS);
  await until(() => expect(site.results).toHaveLength(2));
  expect([site.opened.length, site.errors]).toEqual([4, []]);
});

test("a signal makes no session, and one that fails its wait's schema is reported once", async () => {
  const site = await hosting();
  const { options, log } = billing({}, z.number());
  const host = site.start({ options, ...UNSCANNED });
  expect((await host.signal("s", "paid", 5)).error.name).toBe("SessionNotFound");
  const receipt = await waiting(site, host);
  unwrap(await host.signal("s", "paid", "five"));
  await until(() => expect(site.errors).toHaveLength(1));
  await site.allClosed();
  unwrap(await host.signal("s", "paid", 5));
  expect([await answerText(receipt), log]).toEqual(["re: 5", [5]]);
  expect(site.errors).toMatchObject([
    { sessionId: "s", error: { message: expect.stringMatching(/"paid".*schema/) } },
  ]);
});

test("a message ends an interruptible wait of a closed session", async () => {
  const site = await hosting();
  const { options, log } = billing({ interruptible: true });
  const host = site.start({ options, ...UNSCANNED });
  await waiting(site, host);
  expect([await answerText(await send(host, "s", "never mind")), log]).toEqual(["re: never mind", []]);
});

test("a signal that lands at any moment of a drive is acted on with no backoff", async () => {
  for (let commits = 0; commits < 8; commits++) {
    const site = await hosting();
    const host = site.start({ options: billing().options, ...UNSCANNED });
    await host.use("s", () => {});
    let left = commits;
    const signal = () => void host.signal("s", "paid", 5, { id: "once" });
    site.beforeCommit = () => left-- === 0 && signal();
    const receipt = await send(host, "s", "call bill");
    await site.clock.advance(0);
    signal();
    expect(await answerText(receipt)).toBe("re: 5");
  }
});

describe("a signal races", () => {
  const RIVALS = { timeout: (site) => site.clock.advance(HOUR_MS), abort: (_site, host) => host.abort("s") };

  test.each([
    ["timeout", "first", "completed", [5], [5, "timeout"]],
    ["timeout", "second", "completed", ["timeout"], ["timeout", 5]],
    ["abort", "first", "aborted", [], [5]],
    ["abort", "second", "aborted", [], [5]],
  ])("the %s, comes %s, and is taken once", async (rival, order, kind, atEnd, afterNextRun) => {
    const site = await hosting();
    const { options, log } = billing();
    const host = site.start({ options, concurrency: 1, ...UNSCANNED });
    const receipt = await waiting(site, host);
    const leave = await occupy(host);
    const steps = [() => host.signal("s", "paid", 5), () => RIVALS[rival](site, host)];
    for (const step of order === "first" ? steps : steps.reverse()) await step();
    leave();
    expect([(await receipt.answer()).kind, log]).toEqual([kind, atEnd]);
    await send(host, "s", "call bill");
    await site.clock.advance(HOUR_MS);
    await until(() => expect(site.results).toHaveLength(2));
    expect([log, site.errors]).toEqual([afterNextRun, []]);
  });

  test.each(["first", "second"])("a takeover, comes %s, and is taken once", async (order) => {
    const site = await hosting();
    const { options, log } = billing();
    const old = site.start({ options, concurrency: 1, ...UNSCANNED });
    await waiting(site, old);
    await occupy(old);
    if (order === "first") unwrap(await old.signal("s", "paid", 5, { id: "hook" }));
    await Promise.all([old.close({ timeoutMs: 0 }), site.clock.advance(0)]);
    const next = site.start({ options, ...UNSCANNED });
    if (order === "first") await answered(site, "re: 5");
    expect((await old.signal("s", "paid", 5, { id: "hook" })).error.name).toBe("Closed");
    expect(unwrap(await next.signal("s", "paid", 5, { id: "hook" })).duplicate).toBe(order === "first");
    await answered(site, "re: 5");
    await send(next, "s", "call bill");
    await site.clock.advance(HOUR_MS);
    await until(() => expect(log).toEqual([5, "timeout"]));
  });
});

test("10,000 timers in one second fire once each, within concurrency, and starve no message", async () => {
  const [SESSIONS, EACH, CONCURRENCY] = [200, 50, 10];
  const site = await hosting();
  const dueAt = site.clock.now() + HOUR_MS;
  const fired = [];
  async function nap(_args, call) {
    await call.sleep("nap", new Date(dueAt));
    return "timer nap";
  }
  const options = { tools: [tool("nap", nap, { replay: "safe" })], followUpMode: "all" };
  const filler = site.start({ options });
  for (let index = 1; index < EACH; index++)
    await send(filler, "s", `timer ${index}`, { notBefore: dueAt + index * 20 });
  await waiting(site, filler, "call nap");
  await filler.close();
  const records = [];
  for await (const record of site.repo.export("s")) records.push(record);
  for (let index = 1; index < SESSIONS; index++) await site.repo.import(`s${index}`, records);

  const slow = gate();
  let [asking, mostAsking] = [0, 0];
  async function script(request) {
    mostAsking = Math.max(mostAsking, ++asking);
    await slow;
    asking--;
    return obedient(request);
  }
  const onOpen = (harness, id) =>
    harness.events.on("message_end", ({ message }) => {
      if (messageText(message).startsWith("timer")) fired.push(`${id} ${messageText(message)}`);
    });
  const allAnswered = gate();
  const onResult = (_result, sessionId) =>
    site.results.push({ sessionId }) > SESSIONS && allAnswered.resolve();
  const host = site.start({ script, options, onOpen, onResult, concurrency: CONCURRENCY, ...UNSCANNED });
  await site.timerIn(HOUR_MS);
  await site.clock.advance(HOUR_MS - 1);
  expect(fired).toEqual([]);
  await site.clock.advance(1001);
  await until(() => expect(asking).toBe(CONCURRENCY));
  await send(host, "person", "hello");
  slow.resolve();
  await allAnswered;
  await until(async () => expect(await site.pending()).toEqual([]));

  expect([fired.length, new Set(fired).size, mostAsking]).toEqual([10_000, 10_000, CONCURRENCY]);
  expect(site.results.findIndex(({ sessionId }) => sessionId === "person")).toBeLessThan(4 * CONCURRENCY);
  expect([site.results.length, site.errors]).toEqual([SESSIONS + 1, []]);
});
