import { applyFrames, type Frame, type ModelResponse, modelName, pushFrame } from "@keelson/core/internal";
import { type AssistantMessage, errorMessage, jsonSize, toResponse } from "@keelson/session";
import { requestAttributes, requestErrorType } from "../conventions.ts";
import { HookFailed } from "../errors.ts";
import { stopwatch } from "../metrics.ts";
import type { Drive, PortCall } from "./drive.ts";
import { countPoll } from "./quotas.ts";
import { checkPayload, type Purpose } from "./request.ts";
import { endRequest, traceRequest } from "./spans.ts";
import { withEffects } from "./step.ts";

/** Far beyond any model's output, so only a stream that would never end reaches it. */
const MAX_STREAM_BYTES = 16 * 1024 * 1024;
/** Text that grows by a frame keeps a node for that frame. */
const FRAME_BYTES = 32;
/** A proxy can send keep-alives for a model that has died, so they extend `streamIdleMs` only this many times over. */
const KEEP_ALIVE_FACTOR = 12;

/**
 * Performs one request whose intent is committed. Whatever the port does (throw, stall, ignore its signal), the
 * result is a response that can be stored, with the text that had arrived.
 * @throws HookFailed if `before_payload` failed, and so nothing was sent.
 * @throws Interrupted if its grant has grown old before it was sent, and a quota is full. The intent is then an orphan.
 */
export async function streamResponse(
  drive: Drive,
  purpose: Purpose,
  blank: AssistantMessage,
  call: PortCall,
  show?: (frame: Frame) => void,
): Promise<ModelResponse> {
  const model = { provider: blank.provider, modelId: blank.model };
  const grant = drive.takeGrant();
  await drive.park({ kind: "request", purpose, model: modelName(model) });
  if (grant && !drive.gateClosed) await grant.keepFresh();
  // No request is made. The abort is ahead on the line, so this is stored as aborted.
  if (drive.gateClosed) {
    await grant?.giveBack();
    return { message: { ...blank, stopReason: "aborted" } };
  }
  const span = traceRequest(drive.shared.session.id, blank, purpose, drive.span.context);
  const recordDuration = stopwatch("requestDuration");
  const controller = new AbortController();
  let turnedAway: unknown;
  const onPayload = async (payload: unknown) => {
    try {
      const checked = await withEffects(checkPayload(drive, model, purpose, payload));
      // The hook may have taken long. If the request has been given up meanwhile, its grant is settled.
      if (!controller.signal.aborted)
        await grant?.keepFresh().catch((error: unknown) => {
          turnedAway = error;
          throw error;
        });
      return checked;
    } catch (error) {
      // The signal stops a port that would catch the error and go on.
      controller.abort(error);
      throw error;
    }
  };
  const hook = drive.shared.hooks.has("before_payload") ? onPayload : undefined;
  grant?.sent();
  const response = await callPort(
    drive,
    blank,
    controller,
    (onFrame, onKeepAlive) =>
      span.within(() => call(controller.signal, onFrame, span.context, { onPayload: hook, onKeepAlive })),
    (frame) => {
      grant?.heard(frame);
      show?.(frame);
    },
  );
  endRequest(span, response);
  if (drive.shared.isMeasured)
    recordDuration(() => requestAttributes(blank.provider, blank.model), requestErrorType(response));
  if (controller.signal.reason instanceof HookFailed) {
    await grant?.giveBack();
    throw controller.signal.reason;
  }
  if (turnedAway) throw turnedAway;
  if (grant) await grant.settle(response);
  else if (purpose === "poll") await countPoll(drive, response);
  return response;
}

async function callPort(
  drive: Drive,
  blank: AssistantMessage,
  controller: AbortController,
  call: (onFrame: (frame: Frame) => void, onKeepAlive: () => void) => Promise<ModelResponse>,
  show: (frame: Frame) => void,
): Promise<ModelResponse> {
  const { effects, shared } = drive;
  const { streamIdleMs } = drive.operation.meta.settings.limits;
  const frames: Frame[] = [];
  let frameAt = shared.clock.now();
  let heardAt = frameAt;
  let open = true;
  let streamedBytes = 0;
  let giveUp = (_error: string, _retryable: boolean) => {};
  const onFrame = (frame: Frame) => {
    if (!open || shared.stopped) return;
    frameAt = heardAt = shared.clock.now();
    streamedBytes += FRAME_BYTES + jsonSize("delta" in frame ? frame.delta : frame);
    if (streamedBytes > MAX_STREAM_BYTES) {
      open = false;
      return giveUp(
        "The response streamed over 16 MiB, so it was stopped. Set streamOptions.maxTokens.",
        false,
      );
    }
    pushFrame(frames, frame);
    show(frame);
  };
  const onKeepAlive = () => {
    heardAt = shared.clock.now();
  };
  const failed = (error: string, retryable: boolean): ModelResponse => ({
    message: { ...applyFrames(blank, frames), stopReason: "error", errorMessage: error },
    failure: { retryable },
  });

  let stopWatchdog = () => {};
  const givenUp = new Promise<ModelResponse>((resolve) => {
    giveUp = (error, retryable) => {
      resolve(failed(error, retryable));
      controller.abort(new Error(error));
    };
    // One timer that looks back at the last frame costs less than a new timer for each.
    const check = () => {
      const now = shared.clock.now();
      if (drive.action || heardAt > now || frameAt > now) frameAt = heardAt = now;
      const keepAliveMs = KEEP_ALIVE_FACTOR * streamIdleMs;
      const leftMs = Math.min(heardAt + streamIdleMs, frameAt + keepAliveMs) - now;
      if (leftMs > 0) stopWatchdog = effects.setTimer(check, leftMs);
      else if (now - heardAt >= streamIdleMs) giveUp(`The stream was silent for ${streamIdleMs} ms.`, true);
      else
        giveUp(
          `The stream had only keep-alives for ${keepAliveMs} ms. If the model needs longer, raise limits.streamIdleMs.`,
          true,
        );
    };
    check();
  });

  try {
    const { message, failure } = await effects.guard(
      () => Promise.race([givenUp, call(onFrame, onKeepAlive)]),
      controller,
    );
    const lostText = message.content.length === 0 && frames.length > 0;
    return {
      message: toResponse(
        lostText ? { ...message, content: applyFrames(blank, frames).content } : message,
        blank,
      ),
      failure,
    };
  } catch (error) {
    return failed(errorMessage(error) || "The request was interrupted.", false);
  } finally {
    open = false;
    stopWatchdog();
  }
}
