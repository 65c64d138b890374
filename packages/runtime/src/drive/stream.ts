import { applyFrames, type Frame, type ModelResponse, modelName, pushFrame } from "@keelson/core/internal";
import { type AssistantMessage, type Context, errorMessage } from "@keelson/session";
import { toResponse } from "../input/messages.ts";
import type { Drive } from "./drive.ts";
import { endRequest, traceRequest } from "./spans.ts";

/** Makes one call to the port. */
export type PortCall = (
  signal: AbortSignal,
  onFrame: (frame: Frame) => void,
  context: Context,
) => Promise<ModelResponse>;

/**
 * Performs one request whose intent is committed. Whatever the port does (throw, stall, ignore its signal), the
 * result is a response that can be stored, with the text that had arrived.
 */
export async function streamResponse(
  drive: Drive,
  purpose: string,
  blank: AssistantMessage,
  call: PortCall,
  show?: (frame: Frame) => void,
): Promise<ModelResponse> {
  await drive.park({
    kind: "request",
    purpose,
    model: modelName({ provider: blank.provider, modelId: blank.model }),
  });
  // No request is made. The abort is ahead on the line, so this is stored as aborted.
  if (drive.gateClosed) return { message: { ...blank, stopReason: "aborted" } };
  const span = traceRequest(drive.hub.session.id, blank, purpose, drive.span.context);
  const response = await callPort(
    drive,
    blank,
    (signal, onFrame) => span.within(() => call(signal, onFrame, span.context)),
    show,
  );
  endRequest(span, response);
  return response;
}

async function callPort(
  drive: Drive,
  blank: AssistantMessage,
  call: (signal: AbortSignal, onFrame: (frame: Frame) => void) => Promise<ModelResponse>,
  show: ((frame: Frame) => void) | undefined,
): Promise<ModelResponse> {
  const { effects, hub } = drive;
  const { streamIdleMs } = drive.operation.meta.settings.limits;
  const controller = new AbortController();
  const frames: Frame[] = [];
  let heardAt = hub.clock.now();
  let open = true;
  const onFrame = (frame: Frame) => {
    if (!open || hub.stopped) return;
    heardAt = hub.clock.now();
    pushFrame(frames, frame);
    show?.(frame);
  };
  const failed = (error: string, retryable: boolean): ModelResponse => ({
    message: { ...applyFrames(blank, frames), stopReason: "error", errorMessage: error },
    failure: { retryable },
  });

  let stopWatchdog = () => {};
  const stalled = new Promise<ModelResponse>((resolve) => {
    // One timer that looks back at the last frame costs less than a new timer for each.
    const check = () => {
      if (drive.action) heardAt = hub.clock.now();
      const leftMs = heardAt + streamIdleMs - hub.clock.now();
      if (leftMs > 0) {
        stopWatchdog = effects.setTimer(check, leftMs);
        return;
      }
      const error = `The stream was silent for ${streamIdleMs} ms.`;
      resolve(failed(error, true));
      controller.abort(new Error(error));
    };
    check();
  });

  try {
    const { message, failure } = await effects.guard(
      () => Promise.race([stalled, call(controller.signal, onFrame)]),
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
