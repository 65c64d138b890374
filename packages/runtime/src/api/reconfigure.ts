import { isDeepStrictEqual } from "node:util";
import type { HarnessEvent } from "@keelson/core";
import type { Context } from "@keelson/session";
import type { Shared } from "../commit/live-lane.ts";
import { resolveConfig } from "../config/config.ts";
import type { AgentOptions } from "../config/options.ts";
import { currentWaiter } from "../events/callback-scope.ts";
import { loadModels } from "./attach.ts";

/** Replaces one of the harness's options. Nothing is written, and no lane that it unblocks starts by itself. */
export async function reconfigure<Property extends keyof AgentOptions>(
  shared: Shared,
  property: Property,
  value: AgentOptions[Property],
  context: Context,
): Promise<void> {
  shared.admit(context);
  const before = new Map(shared.lanesInUse().map((lane) => [lane, lane.configuration]));
  // The projectors stay, since they decided which custom entries memory holds whole.
  const { options, projectors } = shared.config;
  shared.config = { ...resolveConfig(shared.confine({ ...options, [property]: value })), projectors };

  const events: HarnessEvent[] = [{ type: "config_update", property }];
  for (const [lane, old] of before) {
    const { configuration } = lane;
    if (!isDeepStrictEqual(configuration, old))
      events.push({ type: "config_update", lane: lane.name, property, configuration });
    events.push(...lane.progressEvents());
    lane.drive?.wake();
  }
  void shared.bus.emitBatch(events, context);

  await loadModels(shared);
  void shared.bus.emitBatch(
    [...shared.lanes.values()].flatMap((lane) => lane.progressEvents()),
    context,
  );
  if (currentWaiter() !== shared.bus) await shared.bus.idle();
}
