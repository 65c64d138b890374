import { AsyncResource } from "node:async_hooks";
import { checkEnd } from "../checks/end.ts";
import { elapse } from "../world/elapse.ts";
import { EXIT_AFTER_MS } from "../world/process.ts";
import { seal } from "../world/seal.ts";
import type { World } from "../world/world.ts";
import { type ActionName, actionDeck, perform } from "./actions.ts";
import { settle } from "./calm.ts";
import { actOn } from "./client.ts";
import type { Deployment } from "./deployment.ts";
import { Site } from "./site.ts";
import { Supervisor } from "./supervisor.ts";
import { compareWatchers } from "./watchers.ts";

/** The longest that a tool, a hook or a handler of the storm can hang. */
const LONGEST_HANG_MS = 5000;

/** Plays many sessions under a deployment: a storm of calls and faults, a calm in which all must get done, and a rest. */
export async function playHosted(world: World, deploy: (site: Site) => Deployment) {
  const unseal = seal(world);
  const site = new Site(world, deploy);
  const supervisor = new Supervisor(site);
  world.story?.tell(JSON.stringify({ ...site.deployment, ...site.plan }));
  try {
    supervisor.start();
    await storm(site, supervisor);
    world.calm = true;
    world.story?.tell("CALM");
    site.excuse(LONGEST_HANG_MS);
    await settle(site);
    if (!world.violation) await rest(site);
    if (!world.violation) await supervisor.closeAll();
    await elapse(world, EXIT_AFTER_MS + 1);
  } finally {
    supervisor.end();
    unseal();
  }
}

async function storm(site: Site, supervisor: Supervisor) {
  const { world, plan, deployment } = site;
  const deck = actionDeck(world);
  let id = world.pick(plan.ids) as string;
  const act = (action: ActionName, node = site.someNode()) => {
    // Calls to one session race with each other, and calls to several race for places.
    if (world.chance(0.5)) id = world.pick(plan.ids) as string;
    if (node && !world.calm) perform(action, actOn(site, node, id));
  };
  // An action a few promise ticks after a commit reaches the races that no timer can.
  let ambushIn = 0;
  // Bound here, or the runtime would take the action for a call by the tool or hook that made the commit.
  site.onCommit = AsyncResource.bind(async () => {
    if (--ambushIn !== 0) return;
    for (let ticks = world.between(0, 40); ticks > 0; ticks--) await undefined;
    act(world.pick(deck));
  });

  const isUp = () => [...site.nodes].some((node) => node.isUp);
  const steps = world.chance(0.04) ? world.between(10, 25) : world.between(2, 5);
  for (let step = 0; step <= steps && !world.violation; step++) {
    if (!isUp()) await elapse(world, 60_000, isUp);
    for (let burst = world.pick([1, 1, 2, 3]); burst > 0; burst--)
      act(step === 0 ? "send" : world.pick(deck));
    if (world.chance(0.4)) ambushIn = world.between(1, 8);
    supervisor.disturb();
    await elapse(world, deployment.disturb?.() ?? world.pick([0, 2, 10, 25, 50, 100, 300, 300, 1200]));
  }
}

/** With nothing to do, a deployment opens no session and makes no commit, however often it looks at its store. */
async function rest(site: Site) {
  const { world, deployment, plan } = site;
  // A process may still come once for work that has been done since it looked, or since it began to back off.
  // A lone host's look can be that old only if a scan has stalled. A suspect's turn comes even if it has no work.
  const troubled = site.stored.filter(
    ({ failures, exits }) => failures + exits.timesAside > 0 || exits.mayBeSuspect,
  ).length;
  const outdated = () => Math.max(deployment.size - 1, site.hasStaleScan ? 1 : 0) * plan.ids.length;
  for (let cameLate = 0; !world.violation; cameLate++) {
    const { writes } = site;
    world.story?.tell("REST");
    await elapse(world, 2 * deployment.pollMs + 100);
    const isIdle = site.writes === writes;
    world.check(
      "an idle host writes nothing",
      isIdle || cameLate < troubled + outdated(),
      "a session was opened",
    );
    if (isIdle) break;
    await settle(site);
  }
  deployment.checkIdle?.();
  await compareWatchers(site);
  for (const { run } of site.stored) checkEnd(run);
}
