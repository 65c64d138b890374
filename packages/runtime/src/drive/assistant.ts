import {
  applyFrames,
  blankResponse,
  type Model,
  type ModelRequest,
  type OperationState,
  type RequestIntent,
  readFrames,
} from "@keelson/core/internal";
import type { Config } from "../config/config.ts";
import { toResponse } from "../input/messages.ts";
import { endOperation } from "../lane/end.ts";
import type { Transaction } from "../lane/transaction.ts";
import { callbackFailure } from "./checkpoint.ts";
import type { Drive } from "./drive.ts";
import { Interrupted } from "./effects.ts";
import { FrameLog } from "./frame-log.ts";
import { type Prompt, preparePrompt } from "./prompt.ts";
import { payloadHook, requestIntent, requestOptions } from "./request.ts";
import { type Asked, settleResponse } from "./response.ts";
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
    if (error instanceof Interrupted) throw error;
    await drive.advance("fail", (tx) => endOperation(tx, callbackFailure("Preparing the request", error)));
    return undefined;
  }
  const options = await requestOptions(drive, model, "turn");

  const call: PortCall = (signal, onFrame, context) => {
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
      onPayload: payloadHook(drive, model, "turn"),
    };
    return models.stream(request, onFrame, context);
  };
  return (intent: RequestIntent) =>
    receiveResponse(drive, "turn", intent, { model, toolNames: tools.map(({ name }) => name) }, call);
}

/** Streams a request or a poll whose intent is committed, and commits its outcome. */
export async function receiveResponse(
  drive: Drive,
  purpose: string,
  intent: RequestIntent,
  asked: Asked,
  call: PortCall,
) {
  const blank = blankResponse(intent);
  const log = new FrameLog(drive, intent.responseId, blank);
  const { message: received, failure } = await drive.hub.arrivals.gather(
    streamResponse(drive, purpose, blank, call, log.add),
  );
  await log.delivery;
  const { message } = await runHook(drive, "after_response", { message: received }, (event, answer) =>
    answer.message ? { message: toResponse({ ...answer.message, usage: received.usage }, blank) } : event,
  );
  const started = await drive.settle("settle", (tx) => {
    const response = { message, failure: message.stopReason === received.stopReason ? failure : undefined };
    settleResponse(tx, drive, response, { asked, framesStored: log.close() });
    return runOnToTools(tx, drive);
  });
  if (started) await runBatch(drive, intent.responseId, started);
}

/** An orphaned request: its stored frames become a failed response, so the text is kept and no call in it runs. */
export async function recoverResponse(drive: Drive, intent: RequestIntent): Promise<void> {
  const partial = applyFrames(
    blankResponse(intent),
    await readFrames(drive.hub.session, intent.responseId, drive.context),
  );
  const message = {
    ...partial,
    stopReason: "error",
    errorMessage: "The process stopped before this response ended.",
  } as const;
  await drive.settle("recover", (tx) => {
    settleResponse(tx, drive, { message, failure: { retryable: true } }, { framesStored: true });
  });
}
