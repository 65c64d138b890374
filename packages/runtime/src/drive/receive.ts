// From the committed intent of a turn's request or poll to its committed outcome.
import {
  blankResponse,
  isProbing,
  type ModelResponse,
  type RequestIntent,
  readFrames,
  recoverResponse,
  settleResponse,
  withholdResponse,
} from "@keelson/core/internal";
import { type AssistantMessage, toResponse } from "@keelson/session";
import { HookFailed } from "../errors.ts";
import { rememberAddress } from "./attempt.ts";
import { cancelDeferred } from "./deferred.ts";
import type { Drive, IntendedRequest } from "./drive.ts";
import { noteResponse } from "./fallback.ts";
import { FrameLog } from "./frame-log.ts";
import { hookFailure, runHook } from "./run-hook.ts";
import { runOn } from "./run-on.ts";
import { withEffects } from "./step.ts";
import { streamResponse } from "./stream.ts";

/** Streams a response, has `after_response` check it, and commits it. */
export async function receiveResponse(
  drive: Drive,
  { purpose, intent, asked, options, call }: IntendedRequest,
): Promise<void> {
  drive.request = undefined;
  const blank = blankResponse(intent);
  const log = new FrameLog(drive, intent.responseId, blank);
  let received: ModelResponse = { message: blank };
  let message: AssistantMessage;
  // Nobody is shown the answer to a probe, and it is not stored, so there is nothing for `after_response` to guard.
  const probing = isProbing(drive.lane.draft());
  const show = probing ? undefined : log.add;
  try {
    received = await drive.shared.responses.gather(streamResponse(drive, purpose, blank, call, show));
    if (purpose === "turn") noteResponse(drive, asked.model, options, received);
    await log.delivery;
    ({ message } = probing ? received : await withEffects(checkResponse(drive, received.message)));
  } catch (error) {
    if (!(error instanceof HookFailed)) throw error;
    const { state } = drive.operation;
    const handle =
      received.message.deferred ?? (received.failure && "handle" in state ? state.handle : undefined);
    if (handle) await cancelDeferred(drive, { handle, capture: state.capture });
    return drive.settle("withhold", (tx) =>
      withholdResponse(tx, received.message.usage, hookFailure(error), log.close()),
    );
  }
  await drive.settle("settle", (tx) => {
    // The permission is spent only now, so that a caller who joined during the poll shares it.
    if (purpose === "poll") drive.permissions = { ...drive.permissions, pollDeferred: false };
    const failure = message.stopReason === received.message.stopReason ? received.failure : undefined;
    rememberAddress(tx, drive, asked.model);
    settleResponse(tx, { message, failure }, { asked, framesStored: log.close() });
    runOn(tx, drive);
  });
}

/** Settles a request that an earlier process made, with what it had stored of the response. */
export async function settleOrphan(drive: Drive, { responseId }: RequestIntent): Promise<void> {
  const { hooks, session } = drive.shared;
  // Frames that were stored before `after_response` had a handler have not passed it.
  const frames = hooks.has("after_response") ? [] : await readFrames(session, responseId, drive.context);
  await drive.settle("recover", (tx) => recoverResponse(tx, frames));
}

function checkResponse(drive: Drive, received: AssistantMessage) {
  return runHook(drive, "after_response", { message: received }, (event, { message }) =>
    message === undefined ? event : { message: toResponse({ ...message, usage: received.usage }, received) },
  );
}
