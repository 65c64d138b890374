// What runs in a browser: nothing here reaches a Node module, a provider SDK or a native addon.
export * from "@keelson/core";
export {
  BACKGROUND_CONTEXT,
  errorMessage,
  type LaneHead,
  type LanePins,
  laneHead,
  lanePins,
  MAIN_LANE,
  messageText,
  withTelemetryContext,
} from "@keelson/session";
