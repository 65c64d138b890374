import type { Capture, LaneConfiguration } from "@keelson/core";
import { type Context, frozen } from "@keelson/session";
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

function lacks(lane: LaneKernel, capture: Capture, property: keyof LaneConfiguration): boolean {
  const { hasModel, hasTool } = registryOf(lane);
  if (property === "model") return !hasModel(capture.model);
  return property === "activeToolNames" && !capture.activeToolNames.every(hasTool);
}
