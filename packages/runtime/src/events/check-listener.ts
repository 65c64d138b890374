import type { HarnessEvent } from "@keelson/core";
import { InvalidInput } from "@keelson/session";

const EVENT_TYPES: Record<HarnessEvent["type"], true> = {
  run_start: true,
  run_suspend: true,
  run_resume: true,
  run_end: true,
  turn_start: true,
  turn_end: true,
  message_start: true,
  message_update: true,
  message_end: true,
  entry_added: true,
  tool_start: true,
  tool_update: true,
  tool_end: true,
  approval_requested: true,
  approval_decided: true,
  wait_error: true,
  retry_scheduled: true,
  retry_start: true,
  retry_end: true,
  model_fallback: true,
  fallback_failed: true,
  queue_update: true,
  timer_update: true,
  background_update: true,
  operation_update: true,
  operation_abort: true,
  history_adapted: true,
  compaction_start: true,
  compaction_end: true,
  navigation_start: true,
  navigation_end: true,
  usage: true,
  config_update: true,
  lane_created: true,
  handler_error: true,
  fault: true,
};

/** @throws InvalidInput for a misspelt type, whose listener would wait in silence. */
export function checkEventType(type: string): string {
  if (type === "*" || Object.hasOwn(EVENT_TYPES, type)) return type;
  throw new InvalidInput(
    `There is no event ${type}. Use "*", or one of ${Object.keys(EVENT_TYPES).join(", ")}.`,
  );
}

/** @throws InvalidInput unless `callback` is a function. */
export function checkCallback<T>(callback: T): T {
  if (typeof callback !== "function") throw new InvalidInput("A listener or handler must be a function.");
  return callback;
}
