import { applyFrames, blankResponse, type OperationState } from "@keelson/core/internal";
import { registryOf } from "../lane/configuration.ts";
import type { Transaction } from "../lane/transaction.ts";
import { receiveResponse } from "./assistant.ts";
import type { Drive } from "./drive.ts";
import { requestIntent, requestOptions } from "./request.ts";
import { dropFrames } from "./response.ts";

type Deferred = OperationState<"deferred.suspended" | "deferred.effect_pending">;

/** Spends the drive's permit on one poll. A poll changes nothing at the provider, so an orphaned one is just made again. */
export async function pollDeferred(drive: Drive, state: Deferred): Promise<void> {
  const { lane, hub } = drive;
  const { sourceId, handle, poll } = state;
  const { models } = hub.config;
  const model = hub.findModel(handle);
  const ask = models.poll?.bind(models);
  if (!model || !ask) {
    // The lane was moved to a model or port that cannot reach the response, so that one is asked afresh.
    return drive.advance("abandon", (tx) => {
      discardPoll(tx, state);
      tx.enter({ at: "assistant.ready", attempt: 1 });
    });
  }
  const options = await requestOptions(drive, model, "poll");

  const intent = await drive.intend("poll", (tx) => {
    const request = requestIntent(model, tx.now);
    discardPoll(tx, state);
    tx.enter({ at: "deferred.effect_pending", sourceId, handle, poll, request });
    tx.emit({ type: "turn_start" });
    return request;
  });
  if (!intent) return;

  const toolNames = state.capture.activeToolNames.filter(registryOf(lane).hasTool);
  await receiveResponse(drive, "poll", intent, { model, toolNames }, (signal, onFrame, context) =>
    ask({ model, handle, options, signal }, onFrame, context),
  );
}

/** Tells the provider that the response is not wanted. It is best effort: an abort cannot wait on a provider. */
export async function cancelDeferred(
  drive: Drive,
  { handle, capture }: Pick<Deferred, "handle" | "capture">,
): Promise<void> {
  const { hub, effects } = drive;
  const { models, streamOptions } = hub.config;
  const model = hub.findModel(handle);
  if (!model || !models.cancel) return;
  const controller = new AbortController();
  const options = { ...capture.streamOptions, headers: streamOptions.headers };
  await new Promise<void>((resolve) => {
    effects.setTimer(resolve, drive.operation.meta.settings.limits.abortGraceMs);
    hub.session.closing.addEventListener("abort", () => resolve(), { signal: controller.signal });
    // It has a grace of its own, since a poll that ignored its signal has used up the abort's.
    const cancel = async () =>
      models.cancel?.({ model, handle, options, signal: controller.signal }, drive.span.context);
    cancel().then(resolve, () => resolve());
  });
  controller.abort();
}

/** Drops what an orphaned poll had streamed. */
export function discardPoll(tx: Transaction, state: Deferred): void {
  if (state.at !== "deferred.effect_pending" || !dropFrames(tx, state.request.responseId, true)) return;
  tx.emit({ type: "message_end", message: applyFrames(blankResponse(state.request), tx.lane.frames) });
}
