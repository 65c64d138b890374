import {
  type CapturedStreamOptions,
  type Draft,
  type Model,
  type ModelRequest,
  modelIdentity,
  type StreamOptions,
  type SummaryTask,
  summaryLimit,
} from "@keelson/core/internal";
import { frozen, InvalidInput, type ModelIdentity, toJson } from "@keelson/session";
import { checkStreamOptions } from "../config/policies.ts";
import type { HookMap } from "../hooks.ts";
import type { Drive } from "./drive.ts";
import { runHook } from "./run-hook.ts";
import type { Preparation } from "./step.ts";

/** What a request is for. */
export type Purpose = HookMap["before_request"]["event"]["purpose"];

/** What the request for a summary is for. */
export function purposeOf({ goal }: SummaryTask): ModelRequest["purpose"] {
  return goal.kind === "compaction" ? "compaction" : "branch_summary";
}

/** The options with which an operation in a `ready` state would ask a model. */
export function attemptOptions(drive: Drive, draft: Draft, model: Model): Preparation<StreamOptions> {
  const { state, meta } = draft.operation;
  const { streamOptions } = state.capture;
  if (!("task" in state)) return requestOptions(drive, model, "turn", streamOptions);
  const maxTokens = summaryLimit(model, state.task, meta.settings.compaction.reserveTokens);
  const own = { ...streamOptions, maxTokens, cacheRetention: "none", deferred: undefined } as const;
  return requestOptions(drive, model, purposeOf(state.task), own);
}

/** A request's options: those that were captured, those that are only ever live, then `before_request`. */
export function* requestOptions(
  drive: Drive,
  model: Model,
  purpose: Purpose,
  captured: CapturedStreamOptions,
): Preparation<StreamOptions> {
  const { headers, metadata } = drive.shared.config.streamOptions;
  const streamOptions = frozen({ ...captured, headers, metadata });
  if (!drive.shared.hooks.has("before_request")) return streamOptions;
  const first = { model: frozen(modelIdentity(model)), purpose, streamOptions };
  const last = yield* runHook(drive, "before_request", first, (event, { streamOptions = {} }) => ({
    ...event,
    streamOptions: frozen({
      ...event.streamOptions,
      ...toJson(checkStreamOptions(streamOptions), "Its streamOptions"),
    }),
  }));
  return last.streamOptions;
}

/** The wire payload as `before_payload` leaves it. @throws HookFailed */
export function* checkPayload(
  drive: Drive,
  model: ModelIdentity,
  purpose: Purpose,
  payload: unknown,
): Preparation<unknown> {
  const first = { model: frozen(model), purpose, payload };
  const last = yield* runHook(drive, "before_payload", first, (event, { payload = event.payload }) => {
    // A port sends its own payload in place of one that is empty.
    if (!payload) throw new InvalidInput("Its payload is empty. Return the whole payload, or nothing.");
    return { ...event, payload };
  });
  return last.payload;
}
