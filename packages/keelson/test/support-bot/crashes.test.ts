import { unwrap } from "keelson";
import { crashAtEveryCommit } from "keelson/testing";
import { expect, test } from "vitest";
import { DAY, supportBot } from "../../../../docs/examples/support-bot.ts";
import { workRows } from "../../../session/test/work-rows.ts";
import { countsOf, EFFECTS, effectsOf } from "./ledger.ts";

/** One ticket's life. Gives the calls that the shop got. */
async function ticket({ createHost, clock }, keyOf = (key) => key) {
  const attempts = [];
  const note =
    (method) =>
    (key, ...args) =>
      void attempts.push([keyOf(key), [method, ...args].join(" ")]);
  const shop = { invoice: note("invoice"), refund: note("refund"), tell: note("tell") };
  const host = createHost({ ...supportBot(shop), onError: (error) => attempts.push(["", `${error}`]) });
  const after = async (days, effects) => {
    await clock.advance(days * DAY);
    expect(effectsOf(attempts)).toEqual(EFFECTS.slice(0, effects));
    return attempts.at(-1)[0];
  };

  unwrap(await host.send("t", "Please send order 7."));
  await after(1, 1);
  unwrap(await host.signal("t", "paid/7", { cents: 4500 }));
  unwrap(await host.resolve("t", await after(1, 2), "The lid is cracked."));
  unwrap(await host.approve("t", await after(1, 3), { args: { order: "7", cents: 1500 } }));
  await after(2.99, 4);
  await after(0.01, 5);
  expect(await workRows(host.repo)).toEqual([]);
  return attempts;
}

test("the support bot has each effect once, through a crash on each side of each commit", async () => {
  const most = EFFECTS.map(() => 0);
  const report = await crashAtEveryCommit(
    async (trial) => {
      const attempts = await ticket(trial);
      // A crash repeats the one call whose outcome it took, and no other.
      expect(attempts.length).toBeLessThanOrEqual(EFFECTS.length + trial.crashes.length);
      for (const [index, count] of countsOf(attempts).entries()) most[index] = Math.max(most[index], count);
    },
    { maxCrashes: 1 },
  );
  expect(Math.min(...most)).toBeGreaterThan(1);
  expect(report.callStates).toEqual(
    expect.arrayContaining(["awaiting_approval", "awaiting_result", "effect_pending"]),
  );
});

test("a shop that ignores the keys fails the same sweep", async () => {
  let calls = 0;
  const careless = (trial) => ticket(trial, (key) => (trial.crashes.length > 0 ? `${calls++}` : key));
  await expect(crashAtEveryCommit(careless, { maxCrashes: 1 })).rejects.toThrow(/failed with a crash/);
});
