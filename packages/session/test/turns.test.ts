import { inTurn } from "@keelson/session";
import { expect, test } from "vitest";

test("blocking work that comes all at once runs in order, a slice of it in each turn of the event loop", async () => {
  let turn = 0;
  let ticking = setImmediate(function tick() {
    turn++;
    ticking = setImmediate(tick);
  });
  const order = [];
  const work = async (index) => {
    // Each takes at least 4 ms, so no more than three start in a slice, however slow the machine.
    for (const end = performance.now() + 4; performance.now() < end; );
    if (index === 7) throw new Error("no");
    order.push(index);
    return turn;
  };
  const indexes = Array.from({ length: 30 }, (_, index) => index);
  const turns = await Promise.all(indexes.map((index) => inTurn(() => work(index)).catch(() => "failed")));
  clearImmediate(ticking);
  expect([order, turns[7]]).toEqual([indexes.filter((index) => index !== 7), "failed"]);
  expect(Math.max(...turns.map((at) => turns.filter((other) => other === at).length))).toBeLessThanOrEqual(3);
});
