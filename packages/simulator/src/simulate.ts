import { setImmediate } from "node:timers/promises";
import { playCluster } from "./cluster/play.ts";
import { playFiles } from "./files/play.ts";
import { playHarness } from "./harness/play.ts";
import { loadSchedules } from "./harness/wait-actions.ts";
import { playHost } from "./hosted/local.ts";
import { type Coverage, stackOf, World } from "./world/world.ts";

/** What a run can be about. */
export const KINDS = {
  harness: playHarness,
  host: playHost,
  cluster: playCluster,
  files: playFiles,
} satisfies Record<string, (world: World) => Promise<void>>;

export type Kind = keyof typeof KINDS;

/**
 * Plays the run of one seed, and returns the invariant that it broke, if any.
 * @param coverage Counts are added to it.
 * @param lines If given, the story of the run is added to it.
 */
export async function simulate(kind: Kind, seed: number, coverage: Coverage = {}, lines?: string[]) {
  await loadSchedules();
  const world = new World(seed, coverage, lines);
  const onRejection = (error: unknown) => world.check("no unhandled rejection", false, stackOf(error));
  process.on("unhandledRejection", onRejection);
  // A run that waits for what can never come leaves Node nothing to do, and it would exit without a word.
  let onStall = () => {};
  const stalled = new Promise<void>((resolve) => {
    onStall = () => resolve(world.check("everything settles", false, "the run waits for ever"));
  });
  process.on("beforeExit", onStall);
  try {
    await Promise.race([KINDS[kind](world), stalled]);
  } catch (error) {
    world.check("no call fails unexpectedly", false, stackOf(error));
  } finally {
    await setImmediate();
    process.off("unhandledRejection", onRejection);
    process.off("beforeExit", onStall);
  }
  return world.violation;
}
