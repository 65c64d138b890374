import { SendCancelled } from "@keelson/runtime";
import { messageText, unwrap } from "@keelson/session";
import { expect, test } from "vitest";
import { answerText, gate, obedient, tool, until } from "../../runtime/test/support.ts";
import { approvalOf, hosting, send } from "./support.ts";

const HOUR_MS = 3_600_000;
const DAY_MS = 24 * HOUR_MS;
/** No scan: only the timer for the index's earliest row can wake a session. */
const UNSCANNED = { scanMs: 1e12 };

const answered = (site, ...texts) =>
  until(() => expect(site.results.map(({ finalMessage }) => messageText(finalMessage))).toEqual(texts));

test("a delayed message holds no session, and is answered on its lane at its time", async () => {
  const site = await hosting();
  const host = site.start({ idleMs: 0 });
  const answer = answerText(
    await send(host, "s", "Hi", { lane: "side", notBefore: site.clock.now() + HOUR_MS }),
  );
  await site.clock.advance(HOUR_MS - 1);
  expect([site.open.size, site.opened, site.results]).toEqual([0, ["s"], []]);
  await site.clock.advance(1);
  expect(await answer).toBe("re: Hi");
  await until(async () => expect([await site.pending(), site.errors]).toEqual([[], []]));
});

test("cancelQueued withdraws it, tells whoever waits, and leaves nothing to wake for", async () => {
  const site = await hosting();
  const host = site.start({ idleMs: 0 });
  const receipt = await send(host, "s", "Hi", { notBefore: new Date(site.clock.now() + HOUR_MS) });
  const answer = receipt.answer().catch((error) => error.name);
  await site.clock.advance(0);
  expect(unwrap(await host.cancelQueued("s", receipt.entryId))).toBe("cancelled");
  expect(await answer).toBe("SendCancelled");
  await site.allClosed();
  const openings = site.opened.length;
  await site.clock.advance(HOUR_MS);
  expect([site.opened.length, await site.pending()]).toEqual([openings, []]);
});

test("a program that schedules at each start fires the slots that it missed as one", async () => {
  const site = await hosting();
  const start = async () => {
    const host = site.start({ idleMs: 0 });
    unwrap(await host.schedule("s", "hourly", { cron: "@hourly", message: "Tick" }));
    await site.clock.advance(0);
    return host;
  };
  await (await start()).close();
  await site.clock.advance(3.5 * HOUR_MS);
  const second = await start();
  await answered(site, "re: Tick");
  await second.close();
  await start();
  await answered(site, "re: Tick");
  await site.clock.advance(HOUR_MS / 2);
  await answered(site, "re: Tick", "re: Tick");
  expect(site.errors).toEqual([]);
});

test("a session is not opened for the slots that pass while the last is unanswered", async () => {
  const site = await hosting();
  const tools = [tool("ask", () => "done", { approval: true })];
  const host = site.start({ idleMs: 0, options: { tools } });
  unwrap(await host.schedule("s", "often", { cron: "* * * * *", message: "call ask" }));
  await site.clock.advance(60_000);
  const first = await approvalOf(host, "s");
  await site.allClosed();
  const openings = site.opened.length;
  await site.clock.advance(300_000);
  expect(site.opened.length).toBe(openings);
  unwrap(await host.approve("s", first.invocationId));
  await answered(site, "re: done");
  await until(async () => expect((await approvalOf(host, "s")).invocationId).not.toBe(first.invocationId));
});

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

test("cancelQueued tells whoever waits also while the session stays open", async () => {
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
  await send(filler, "s", "call nap");
  await site.allClosed();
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
