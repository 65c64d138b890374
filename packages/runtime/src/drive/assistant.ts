import {
  applyFrames,
  blankResponse,
  type Model,
  type ModelRequest,
  type ModelResponse,
  type OperationState,
  type RequestIntent,
  readFrames,
} from "@keelson/core/internal";
import type { AssistantMessage } from "@keelson/session";
import { toResponse } from "@keelson/session";
import type { Config } from "../config/config.ts";
import { HookFailed } from "../errors.ts";
import { endOperation } from "../lane/end.ts";
import type { Transaction } from "../lane/transaction.ts";
import { callbackFailure } from "./checkpoint.ts";
import { cancelDeferred } from "./deferred.ts";
import type { Drive } from "./drive.ts";
import { Interrupted } from "./effects.ts";
import { FrameLog } from "./frame-log.ts";
import { hookFailure } from "./hook-failure.ts";
import { type Prompt, preparePrompt } from "./prompt.ts";
import { type Purpose, requestIntent, requestOptions } from "./request.ts";
import { type Asked, settleResponse, withholdResponse } from "./response.ts";
import { runHook } from "./run-hook.ts";
import { runOnToTools } from "./run-on.ts";
import { type PortCall, streamResponse } from "./stream.ts";
import { runBatch } from "./tools/batch.ts";

/** `assistant.ready`: prepare, commit the intent, stream, commit the outcome. */
export async function requestResponse(
  drive: Drive,
  { attempt, capture }: OperationState<"assistant.ready">,
): Promise<void> {
  // Dispatch has just found it registered.
  const model = drive.hub.findModel(capture.model) as Model;
  const send = await prepareRequest(drive, model, drive.hub.config);
  const intent = send && (await drive.intend("request", (tx) => intendRequest(tx, model, attempt)));
  if (intent) await send(intent);
}

/** Makes the request whose intent `runOnToRequest` committed. */
export async function requestIntended(
  drive: Drive,
  { intent, model, config }: NonNullable<Drive["intended"]>,
): Promise<void> {
  drive.intended = undefined;
  await (await prepareRequest(drive, model, config))?.(intent);
}

/** A crash after this commit leaves an orphan, which recovery stores as a failed attempt. */
export function intendRequest(tx: Transaction, model: Model, attempt: number): RequestIntent {
  const request = requestIntent(model, tx.now);
  tx.enter({ at: "assistant.effect_pending", attempt, request });
  tx.emit({ type: "turn_start" });
  return request;
}

/** Gathers a turn's request, and returns the function that sends it. If a callback throws, the run fails instead. */
async function prepareRequest(drive: Drive, model: Model, { models, agents }: Config) {
  const { lane, hub } = drive;
  const { activeToolNames, thinkingLevel } = drive.operation.state.capture;
  const agent = agents.get(lane.state.pins.profile);
  const tools = activeToolNames.flatMap((name) => agent?.tools.get(name)?.declaration ?? []);
  let prompt: Prompt;
  try {
    if (!agent) throw new Error("The lane's profile is no longer registered.");
    prompt = await preparePrompt(drive, agent, model);
  } catch (error) {
    if (error instanceof Interrupted || error instanceof HookFailed) throw error;
    await drive.advance("fail", (tx) => endOperation(tx, callbackFailure("Preparing the request", error)));
    return undefined;
  }
  const options = await requestOptions(drive, model, "turn");

  const call: PortCall = (signal, onFrame, context, onPayload) => {
    const request: ModelRequest = {
      purpose: "turn",
      sessionId: hub.session.id,
      model,
      systemPrompt: prompt.systemPrompt,
      get messages() {
        return prompt.messages();
      },
      tools,
      thinkingLevel,
      options,
      signal,
      onPayload,
    };
    return models.stream(request, onFrame, context);
  };
  return (intent: RequestIntent) =>
    receiveResponse(drive, "turn", intent, { model, toolNames: tools.map(({ name }) => name) }, call);
}

/** Streams a request or a poll whose intent is committed, and commits its outcome. */
export async function receiveResponse(
  drive: Drive,
  purpose: Purpose,
  intent: RequestIntent,
  asked: Asked,
  call: PortCall,
) {
  const blank = blankResponse(intent);
  const log = new FrameLog(drive, intent.responseId, blank);
  let received: ModelResponse = { message: blank };
  let message: AssistantMessage;
  try {
    received = await drive.hub.arrivals.gather(streamResponse(drive, purpose, blank, call, log.add));
    await log.delivery;
    message = await checkResponse(drive, received.message);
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
  const started = await drive.settle("settle", (tx) => {
    const failure = message.stopReason === received.message.stopReason ? received.failure : undefined;
    const response = { message, failure };
    settleResponse(tx, drive, response, { asked, framesStored: log.close() });
    return runOnToTools(tx, drive);
  });
  if (started) await runBatch(drive, intent.responseId, started);
}

/** The response as `after_response` leaves it. @throws HookFailed */
async function checkResponse(drive: Drive, received: AssistantMessage): Promise<AssistantMessage> {
  const last = await runHook(drive, "after_response", { message: received }, (event, { message }) =>
    message === undefined ? event : { message: toResponse({ ...message, usage: received.usage }, received) },
  );
  return last.message;
}

/** An orphaned request: its stored frames become a failed response, so the text is kept and no call in it runs. */
export async function recoverResponse(drive: Drive, intent: RequestIntent): Promise<void> {
  // Frames that were stored before `after_response` had a handler have not passed it.
  const { hooks, session } = drive.hub;
  const frames = hooks.has("after_response")
    ? []
    : await readFrames(session, intent.responseId, drive.context);
  const partial = applyFrames(blankResponse(intent), frames);
  const message = {
    ...partial,
    stopReason: "error",
    errorMessage: "The process stopped before this response ended.",
  } as const;
  await drive.settle("recover", (tx) => {
    settleResponse(tx, drive, { message, failure: { retryable: true } }, { framesStored: true });
  });
}
