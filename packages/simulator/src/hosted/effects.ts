// What a session's code does under a host, as far as the host has promised when and how much of it may run.
import type { Models } from "@keelson/core";
import type { Tool } from "@keelson/runtime";
import { runOf } from "../application/tracer.ts";
import { never } from "../world/world.ts";
import type { Exits } from "./exits.ts";
import type { Effect, Opening } from "./node.ts";
import type { Site } from "./site.ts";

/** A request or a tool whose intent was being stored as the close began may still start. */
const DRAINS_WITHIN_MS = 500;

/** What any of the application's callbacks may do first: kill its process, or take its time. */
export async function misbehave({ world }: Site, opening: Opening, place: Exits["poison"]) {
  if (opening.life.exits.poison === place) await opening.crash();
  if (world.fault("callback hangs", 0.03)) await opening.sleep(3000);
  else if (world.intensity("slow callbacks") > 0) await opening.sleep(world.pick([0, 0, 3, 40]));
}

/** Runs something of a session's that takes a place in `concurrency`. */
export async function atWork<T>(
  site: Site,
  opening: Opening,
  effect: Effect,
  work: () => Promise<T> | T,
): Promise<T> {
  const { world, plan } = site;
  const { node, life } = opening;
  if (node.dead) return never();
  site.tellOf(life.id);
  const what = `${effect.name} of ${life.id}`;
  world.check("a deleted session stays gone", life.state === "stored" || opening.stale, what);
  world.check("a session's code runs only while it is open", !opening.closed || opening.stale, what);
  // An intent that was on its way to a store that stalled is followed by its effect.
  const isTooLate =
    !site.hasStalled &&
    world.now > Math.max(node.closing?.since ?? world.now, node.pausedUntil) + DRAINS_WITHIN_MS;
  world.check("a host that is closing starts no effect", !effect.signal || !isTooLate || opening.stale, what);
  opening.effects.add(effect);
  const working = [...node.openings].filter(({ isAtWork }) => isAtWork).length;
  world.check("concurrency is kept", working <= plan.concurrency, `${working} sessions, with ${what}`);
  try {
    return await work();
  } finally {
    opening.effects.delete(effect);
    // What is due may have had no place until now.
    if (working >= plan.concurrency) site.excuse(0);
  }
}

export function watchedModels(site: Site, opening: Opening, models: Models): Models {
  const { plan } = site;
  return {
    ...models,
    ...(plan.sharesCredential && { credential: () => "shared" }),
    stream(request, onFrame, context) {
      const effect = { name: "a request", signal: request.signal } as const;
      const send = () => atWork(site, opening, effect, () => models.stream(request, onFrame, context));
      return plan.providerQuota ? site.quotas.send(opening, runOf(context).runId, send) : send();
    },
  };
}

/** A tool that waits never returns from that entry, and a subagent's work shows in its own requests. */
export function watchedTool(site: Site, opening: Opening, tool: Tool): Tool {
  if (tool.external || /waiter|child$/.test(tool.name)) return tool;
  return {
    ...tool,
    execute: (args, call) =>
      atWork(site, opening, { name: "a tool", signal: call.signal }, () => tool.execute(args, call)),
  };
}
