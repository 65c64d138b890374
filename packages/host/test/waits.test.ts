import { SendCancelled } from "@keelson/runtime";
import { messageText, unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { answerText, BACKENDS, gate, lastText, obedient, tool, until } from "../../runtime/test/support.ts";
import { hosting, send, snapshotOf } from "./support.ts";

const HOUR_MS = 3_600_000;
const DAY_MS = 24 * HOUR_MS;
/** No scan: only the timer for the index's earliest row can wake a session. */
const UNSCANNED = { scanMs: 1e12 };

const answers = (site) => site.results.map(({ finalMessage }) => finalMessage && messageText(finalMessage));
const answered = (site, ...texts) => until(() => expect(answers(site)).toEqual(texts));

describe.each(BACKENDS)("on %s", (backend) => {
  test("a delayed message is delivered at its time by the next host, which opens nothing until then", async () => {
    const site = await hosting(backend);
    const first = site.start(UNSCANNED);
    await send(first, "s", "later", { notBefore: site.clock.now() + DAY_MS });
    await first.close();
    site.start(UNSCANNED);
    await site.timerIn(DAY_MS);
    await site.clock.advance(DAY_MS - 1);
    expect(site.opened).toEqual(["s"]);
    await site.clock.advance(1);
    await answered(site, "re: later");
  });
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

test("a session is not opened for the slots that pass while the last is unanswered", async () => {
  const site = await hosting();
  const tools = [tool("pay", () => "paid", { approval: true })];
  const script = (request) => (request.messages.length > 3 ? `re: ${lastText(request)}` : obedient(request));
  const host = site.start({ script, options: { tools }, idleMs: 0, scanMs: HOUR_MS });
  unwrap(await host.schedule("s", "hourly", { cron: "0 * * * *", message: "call pay" }));
  await site.clock.advance(HOUR_MS);
  await site.allClosed();
  site.opened = [];
  await site.clock.advance(5.5 * HOUR_MS);
  expect(site.opened).toEqual([]);
  unwrap(await host.approve("s", (await snapshotOf(host, "s")).operation.approvals[0].invocationId));
  await answered(site, "re: paid", "re: call pay");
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
