import { createHost } from "@keelson/host";
import { Repo } from "@keelson/session";
import type { World } from "../world/world.ts";
import type { Deployment } from "./deployment.ts";
import { localStore } from "./local-store.ts";
import { playHosted } from "./play.ts";
import type { Site } from "./site.ts";

/** One for the next scan, one for the earliest row, and one to poll for those who watch. */
const TIMERS_WHEN_IDLE = 3;

/** Plays many sessions under `createHost`. */
export const playHost = (world: World) => playHosted(world, deployHost);

/** One host on a local store, or now and then two. */
function deployHost(site: Site): Deployment {
  const { world } = site;
  const size = world.chance(0.2) ? 2 : 1;
  // Quick scans race with everything, and slow ones hide no wake that was lost.
  const scanMs = world.pick(size > 1 ? [300, 5000] : [300, 5000, 60_000, 60_000]);
  const idleMs = world.pick([0, 50, 1000, scanMs > 300 ? 20_000 : 1000]);
  return {
    size,
    idleMs,
    pollMs: scanMs,
    lateMs: size > 1 ? scanMs + idleMs : 0,
    hasPowerLoss: true,
    hasLongWaits: scanMs > 300,
    ordersDelete: true,
    start: (node, application) =>
      createHost({ ...application, repo: new Repo(localStore(site, node)), idleMs, scanMs }),
    checkIdle() {
      for (const { name, timers } of site.nodes)
        world.check(
          "no timer or listener leaks",
          timers <= TIMERS_WHEN_IDLE,
          `${name} is idle with ${timers} timers`,
        );
    },
  };
}
