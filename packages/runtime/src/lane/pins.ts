import {
  type Capture,
  type LaneConfiguration,
  type Model,
  modelIdentity,
  modelName,
} from "@keelson/core/internal";
import { type Context, checkName, frozen, type ModelIdentity } from "@keelson/session";
import { checkModel } from "../config/agents.ts";
import { requirePrice } from "../config/policies.ts";
import { configurationOf, registryOf } from "./configuration.ts";
import type { LaneKernel } from "./kernel.ts";

/** Pins one of a lane's settings, which from then on no longer follows the harness. */
export function pin<Property extends keyof LaneConfiguration>(
  lane: LaneKernel,
  property: Property,
  value: LaneConfiguration[Property],
  context: Context,
): Promise<void> {
  return lane.durably(context, (tx) => {
    const pins = frozen({ ...tx.state.pins, [property]: value });
    tx.change({ pins });
    // This is what frees a blocked lane. A live turn keeps what it captured, up to its next wait.
    const state = tx.state.operation?.state;
    if (state && (!lane.drive || "notBefore" in state || lacks(lane, state.capture, property))) {
      const capture: Capture = { ...state.capture, [property]: value };
      tx.amend({ capture });
      tx.onCommit(() => lane.drive?.wake());
    }
    // Built at publication, because the harness's own settings can change while this commits.
    tx.onCommit(() => tx.emit({ type: "config_update", property, configuration: configurationOf(lane) }));
  });
}

/** Pins a lane's model. @throws InvalidInput if it is not valid, or has no price under a cap on cost. */
export async function pinModel(
  lane: LaneKernel,
  model: Model | ModelIdentity,
  context: Context,
): Promise<void> {
  const { hub } = lane;
  const identity = modelIdentity(model && "modelId" in model ? model : checkModel(model));
  checkName(identity.provider, "A model's provider");
  checkName(identity.modelId, "A model's id");
  const given = "modelId" in model ? undefined : model;
  if (!hub.findModel(identity, given)) await hub.config.models.load?.();
  const found = hub.findModel(identity, given);
  if (found) requirePrice((lane.state.operation?.meta.settings ?? hub.config).limits, found);
  if (given) hub.pinnedModels.set(modelName(identity), given);
  await pin(lane, "model", identity, context);
}

function lacks(lane: LaneKernel, capture: Capture, property: keyof LaneConfiguration): boolean {
  const { hasModel, hasTool } = registryOf(lane);
  if (property === "model") return !hasModel(capture.model);
  return property === "activeToolNames" && !capture.activeToolNames.every(hasTool);
}
