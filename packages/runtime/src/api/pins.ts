import {
  type LaneConfiguration,
  type Model,
  modelIdentity,
  modelName,
  pinSetting,
} from "@keelson/core/internal";
import { type Context, checkName, type LanePins, type ModelIdentity } from "@keelson/session";
import { commitDurably } from "../commit/committer.ts";
import type { LiveLane } from "../commit/live-lane.ts";
import { checkModel } from "../config/agents.ts";
import { resolveLane } from "../config/lane-settings.ts";
import { requirePrice } from "../config/policies.ts";

/** Pins one of a lane's settings, which from then on no longer follows the harness. */
export function pin<Property extends keyof LaneConfiguration>(
  lane: LiveLane,
  property: Property,
  value: LaneConfiguration[Property],
  context: Context,
): Promise<void> {
  const resolve = (pins: LanePins) => resolveLane(lane.shared.config, pins).configuration;
  return commitDurably(lane, context, (tx) =>
    pinSetting(tx, property, value, lane.drive !== undefined, resolve),
  );
}

/** Pins a lane's model. @throws InvalidInput if it is not valid, or has no price under a cap on cost. */
export async function pinModel(
  lane: LiveLane,
  model: Model | ModelIdentity,
  context: Context,
): Promise<void> {
  const { shared } = lane;
  const identity = modelIdentity(model && "modelId" in model ? model : checkModel(model));
  checkName(identity.provider, "A model's provider");
  checkName(identity.modelId, "A model's id");
  const given = "modelId" in model ? undefined : model;
  if (!shared.findModel(identity, given)) await shared.config.models.load?.();
  const found = shared.findModel(identity, given);
  if (found)
    requirePrice((lane.state.operation?.meta.settings ?? shared.config).limits, found, shared.config.quotas);
  if (given) shared.pinnedModels.set(modelName(identity), given);
  await pin(lane, "model", identity, context);
}
