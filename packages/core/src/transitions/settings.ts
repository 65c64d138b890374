import { frozen, type LanePins } from "@keelson/session";
import { type LaneConfiguration, withPins } from "../state/settings.ts";
import type { Draft } from "./draft.ts";

/** Captures the lane's settings anew. If they are the same the capture stays as it is, and is not written again. */
export function recapture(draft: Draft): void {
  const held = draft.operation.state.capture;
  const { capture } = draft.lane.settings;
  if (held !== capture && JSON.stringify(held) !== JSON.stringify(capture)) draft.amend({ capture });
}

/**
 * Pins one of a lane's settings, which from then on no longer follows the harness.
 * @param driven A live turn keeps what it captured up to its next wait, unless it cannot go on with that.
 * @param resolve Gives what the pins come to, which may be more than they say: a tool can bring others with it.
 */
export function pinSetting<Property extends keyof LaneConfiguration>(
  draft: Draft,
  property: Property,
  value: LaneConfiguration[Property],
  driven: boolean,
  resolve = (pins: LanePins) => withPins(draft.lane.configuration, pins),
): void {
  const pins = frozen({ ...draft.state.pins, [property]: value });
  draft.change({ pins });
  const state = draft.state.operation?.state;
  // This is what frees a blocked lane.
  if (state && (!driven || "notBefore" in state || isMissing(draft, property)))
    draft.amend({ capture: { ...state.capture, [property]: resolve(pins)[property] } });
  // Built at publication, because the harness's own settings can change while this commits.
  draft.emitLazily("config_update", () => ({
    type: "config_update",
    property,
    configuration: resolve(pins),
  }));
}

function isMissing(
  { operation, state, plan: { around } }: Draft,
  property: keyof LaneConfiguration,
): boolean {
  const { model, activeToolNames } = operation.state.capture;
  const { profile } = state.pins;
  if (property === "model") return !around.hasModel(model, profile);
  return property === "activeToolNames" && !activeToolNames.every((name) => around.hasTool(name, profile));
}
