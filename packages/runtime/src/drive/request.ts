import {
  type Model,
  type ModelRequest,
  modelIdentity,
  type RequestIntent,
  type StreamOptions,
} from "@keelson/core/internal";
import { frozen, newEntryId } from "@keelson/session";
import type { HookMap } from "../hooks.ts";
import type { Drive } from "./drive.ts";
import { runHook } from "./run-hook.ts";

type Purpose = HookMap["before_request"]["event"]["purpose"];

/** Reserves the ids that a request's outcome will be stored under. */
export function requestIntent(model: Model, now: number): RequestIntent {
  return {
    responseId: newEntryId(now),
    usageId: newEntryId(now),
    model: modelIdentity(model),
    api: model.api,
  };
}

/** A request's options: those that were captured, those that are only ever live, then `before_request`. */
export async function requestOptions(
  drive: Drive,
  model: Model,
  purpose: Purpose,
  own?: StreamOptions,
): Promise<StreamOptions> {
  const { headers, metadata } = drive.hub.config.streamOptions;
  const streamOptions = frozen({ ...drive.operation.state.capture.streamOptions, headers, metadata, ...own });
  if (!drive.hub.hooks.has("before_request")) return streamOptions;
  const first = { model: frozen(modelIdentity(model)), purpose, streamOptions };
  const last = await runHook(drive, "before_request", first, (event, answer) => ({
    ...event,
    streamOptions: frozen({ ...event.streamOptions, ...answer.streamOptions }),
  }));
  return last.streamOptions;
}

/** Lets the port run `before_payload`, if that hook has handlers. */
export function payloadHook(drive: Drive, model: Model, purpose: Purpose): ModelRequest["onPayload"] {
  if (!drive.hub.hooks.has("before_payload")) return undefined;
  return async (payload) => {
    const first = { model: frozen(modelIdentity(model)), purpose, payload };
    const last = await runHook(drive, "before_payload", first, (event, answer) => ({
      ...event,
      payload: answer.payload ?? event.payload,
    }));
    return last.payload;
  };
}
