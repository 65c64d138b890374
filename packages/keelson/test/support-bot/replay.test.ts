import { join } from "node:path";
import { createHost, jsonlRepo, sqliteRepo, unwrap } from "keelson";
import { fakeClock, replayRun } from "keelson/testing";
import { expect, onTestFinished, test, vi } from "vitest";
import { DAY, supportBot } from "../../../../docs/examples/support-bot.ts";
import { tempDir } from "../support.ts";

const newShop = () => ({ invoice: vi.fn(), refund: vi.fn(), tell: vi.fn() });

test.each([sqliteRepo, jsonlRepo])("a ticket replays beside its host, on %o", async (openRepo) => {
  const location = join(tempDir(), "store");
  const [shop, clock] = [newShop(), fakeClock()];
  const host = createHost({ ...supportBot(shop), repo: await openRepo(location), clock });
  onTestFinished(() => host.close());
  const told = (count) => vi.waitUntil(() => shop.tell.mock.calls[count - 1]?.[0], { timeout: 20_000 });
  unwrap(await host.send("t", "Please send order 7."));
  unwrap(await host.signal("t", "paid/7", { cents: 4500 }));
  unwrap(await host.resolve("t", await told(1), "The lid is cracked."));
  unwrap(await host.approve("t", await told(2), { args: { order: "7", cents: 1500 } }));
  await vi.waitUntil(() => clock.advance(DAY).then(() => shop.tell.mock.calls[2]), { timeout: 20_000 });

  const reader = await openRepo(location);
  onTestFinished(() => reader.close());
  const session = await reader.open("t", { readOnly: true });
  const testShop = newShop();
  const agent = supportBot(testShop).agent();
  expect(await replayRun({ session, agent })).toMatchObject({
    difference: undefined,
    turns: 5,
    unchecked: [],
  });
  for (const effect of Object.values(testShop)) expect(effect).not.toHaveBeenCalled();

  const real = {
    session,
    agent,
    runTools: ["bill", "refund", "pause"],
    signals: { "paid/7": { cents: 4500 } },
  };
  expect(await replayRun(real)).toMatchObject({ difference: undefined, ran: real.runTools, unchecked: [] });
  expect(testShop.refund.mock.calls).toEqual(shop.refund.mock.calls);
  testShop.refund.mockRejectedValue(new Error("Closed"));
  expect((await replayRun(real)).summary).toContain("first differs at turn 3, call 1 (refund)");
});
