import type { LocalHost } from "@keelson/host";
import { actOn as actOnHarness } from "../harness/act.ts";
import { type ActionName as HarnessAction, perform as performOnHarness } from "../harness/actions.ts";
import type { World } from "../world/world.ts";
import { type Act, call } from "./client.ts";
import { COMMANDS } from "./commands.ts";
import { atWork } from "./effects.ts";
import { POISONS } from "./exits.ts";
import { give } from "./order.ts";
import { watch } from "./watchers.ts";

type Action = [weight: number, perform: (act: Act) => unknown];

/** What `use` is for: all that no command does. None of these waits for more than its own run. */
const ON_A_HARNESS = [
  "prompt",
  "accept",
  "navigate",
  "steer",
  "followUp",
  "nextRun",
  "appendMessage",
  "appendCustomEntry",
  "cancelQueued",
  "decide",
  "requestAbort",
  "setModel",
] as const satisfies HarnessAction[];

const GIVING = Object.entries(COMMANDS).map(([kind, [weight, order]]): [string, Action] => [
  kind,
  [weight, (act) => give(act, order(act) as Parameters<typeof give>[1])],
]);

/** What an application does with its host, each with its weight. */
const ACTIONS = {
  ...(Object.fromEntries(GIVING) as Record<keyof typeof COMMANDS, Action>),
  repeat: [3, repeat],
  retry: [1, retry],
  watch: [3, watch],
  use: [3, use],
  poison: [1, poison],
} satisfies Record<string, Action>;

export type ActionName = keyof typeof ACTIONS;

/** The actions of one run, each as often as its weight there. */
export function actionDeck(world: World) {
  return Object.entries(ACTIONS).flatMap(([name, [weight]]) =>
    Array<ActionName>(weight * (name === "send" ? 1 : world.intensity(name))).fill(name as ActionName),
  ) as [ActionName, ...ActionName[]];
}

export function perform(action: ActionName, act: Act) {
  act.world.count("actions", action);
  ACTIONS[action][1](act);
}

function repeat({ site, world, node }: Act) {
  world.pick(site.repeatable.filter(({ life }) => life.state !== "erased"))?.again(node);
}

function retry(act: Act) {
  const { site, world, life } = act;
  const prefix = world.pick([undefined, `${life.id.split("/")[0]}/`]);
  const lives = site.stored;
  call(act, {
    label: `retry(${prefix})`,
    make: (host, context) => host.retry({ prefix }, context),
    heard({ retried }) {
      for (const { sessionId, runId } of retried) {
        const of = lives.find(({ id, state }) => id === sessionId && state === "stored");
        if (!of) continue;
        const hasFailed = of.disk.records.all("result").get(runId)?.kind === "failed";
        const holds = hasFailed && !of.retried.has(runId) && sessionId.startsWith(prefix ?? "");
        world.check("a failed run is retried once", holds, runId);
        of.retried.add(runId);
      }
    },
  });
}

function use(act: Act) {
  const { site, world, node, life, lane } = act;
  if (!(node.host && "use" in node.host)) return;
  call(act, {
    label: "use",
    makes: true,
    make: (host, context) =>
      (host as LocalHost).use(
        life.id,
        async (harness) => {
          const opening = [...node.openings].find((each) => each.attached && each.harness === harness);
          world.check("a session's code runs only while it is open", opening || node.dead, life.id);
          if (!opening) return;
          await atWork(site, opening, { name: "use" }, () => {
            performOnHarness(world.pick(ON_A_HARNESS), actOnHarness(opening.life.run, opening, lane));
            return Promise.all([...opening.calls].map(({ settled }) => settled));
          });
        },
        context,
      ),
  });
}

function poison({ world, life }: Act) {
  if (life.state === "stored" && world.fault("a session begins to kill its process", 0.5))
    life.exits.poison = world.pick(POISONS);
}
