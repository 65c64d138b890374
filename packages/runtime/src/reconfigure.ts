import { isDeepStrictEqual } from "node:util";
import type { HarnessEvent } from "@keelson/core";
import type { Context } from "@keelson/session";
import { resolveConfig } from "./config/config.ts";
import type { AgentOptions } from "./config/options.ts";
import { currentWaiter } from "./events/callback-scope.ts";
import type { Hub } from "./hub.ts";
import { configurationOf } from "./lane/configuration.ts";

/** Replaces one of the harness's options. Nothing is written, and no lane that it unblocks starts by itself. */
export async function reconfigure<Property extends keyof AgentOptions>(
  hub: Hub,
  property: Property,
  value: AgentOptions[Property],
  context: Context,
): Promise<void> {
  hub.admit(context);
  const before = new Map([...hub.lanes.values()].map((lane) => [lane, configurationOf(lane)]));
  hub.config = resolveConfig({ ...hub.config.options, [property]: value });

  const events: HarnessEvent[] = [{ type: "config_update", property }];
  for (const [lane, old] of before) {
    const configuration = configurationOf(lane);
    if (!isDeepStrictEqual(configuration, old))
      events.push({ type: "config_update", lane: lane.name, property, configuration });
    events.push(...lane.progressEvents());
    lane.drive?.wake();
  }
  void hub.bus.emitBatch(events, context);

  await hub.loadModels();
  void hub.bus.emitBatch(
    [...hub.lanes.values()].flatMap((lane) => lane.progressEvents()),
    context,
  );
  if (currentWaiter() !== hub.bus) await hub.bus.idle();
}
