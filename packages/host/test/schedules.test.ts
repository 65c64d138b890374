import { messageText, unwrap } from "@keelson/session";
import { expect, test } from "vitest";
import { answerText, tool, until } from "../../runtime/test/support.ts";
import { approvalOf, hosting, send } from "./support.ts";

const HOUR = 3_600_000;
const answers = (site, ...texts) =>
  until(() => expect(site.results.map(({ finalMessage }) => messageText(finalMessage))).toEqual(texts));

test("a delayed message holds no session, and is answered on its lane at its time", async () => {
  const site = await hosting();
  const host = site.start({ idleMs: 0 });
  const answer = answerText(
    await send(host, "s", "Hi", { lane: "side", notBefore: site.clock.now() + HOUR }),
  );
  await site.clock.advance(HOUR - 1);
  expect([site.open.size, site.opened, site.results]).toEqual([0, ["s"], []]);
  await site.clock.advance(1);
  expect(await answer).toBe("re: Hi");
  await until(async () => expect([await site.pending(), site.errors]).toEqual([[], []]));
});

test("cancelQueued withdraws it, tells whoever waits, and leaves nothing to wake for", async () => {
  const site = await hosting();
  const host = site.start({ idleMs: 0 });
  const receipt = await send(host, "s", "Hi", { notBefore: new Date(site.clock.now() + HOUR) });
  const answer = receipt.answer().catch((error) => error.name);
  await site.clock.advance(0);
  expect(unwrap(await host.cancelQueued("s", receipt.entryId))).toBe("cancelled");
  expect(await answer).toBe("SendCancelled");
  await site.allClosed();
  const openings = site.opened.length;
  await site.clock.advance(HOUR);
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
  await site.clock.advance(3.5 * HOUR);
  const second = await start();
  await answers(site, "re: Tick");
  await second.close();
  await start();
  await answers(site, "re: Tick");
  await site.clock.advance(HOUR / 2);
  await answers(site, "re: Tick", "re: Tick");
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
  await answers(site, "re: done");
  await until(async () => expect((await approvalOf(host, "s")).invocationId).not.toBe(first.invocationId));
});
