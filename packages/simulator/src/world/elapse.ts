import { setImmediate } from "node:timers/promises";
import type { World } from "./world.ts";

const MOST_TURNS = 100_000;

/** Lets this much time pass, or less if `done` comes to hold or an invariant breaks. */
export async function elapse(world: World, delayMs: number, done = () => false) {
  let isOver = false;
  const cancel = world.after(delayMs, () => {
    isOver = true;
  });
  for (let turns = 0; !world.violation; turns++) {
    await setImmediate();
    if (isOver || done()) break;
    if (turns > MOST_TURNS) world.check("everything settles", false, "it never stops");
    // A tool that waits takes turns of the event loop, and no time passes during those.
    if (!process.getActiveResourcesInfo().includes("Immediate")) world.take()?.();
  }
  cancel();
}
