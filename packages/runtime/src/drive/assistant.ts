import {
  applyFrames,
  blankResponse,
  type Model,
  type ModelRequest,
  type OperationState,
  type RequestIntent,
  readFrames,
} from "@keelson/core/internal";
import type { Agent } from "../config/agents.ts";
import { toResponse } from "../input/messages.ts";
import { agentOf } from "../lane/configuration.ts";
import { endOperation } from "../lane/end.ts";
import { callbackFailure } from "./checkpoint.ts";
import type { Drive } from "./drive.ts";
import { Interrupted } from "./effects.ts";
import { FrameLog } from "./frame-log.ts";
import { type Prompt, preparePrompt } from "./prompt.ts";
import { payloadHook, requestIntent, requestOptions } from "./request.ts";
import { type Asked, settleResponse } from "./response.ts";
import { runHook } from "./run-hook.ts";
import { type PortCall, streamResponse } from "./stream.ts";

/** `assistant.ready`: prepare, commit the intent, stream, commit the outcome. */
export async function requestResponse(
  drive: Drive,
  { attempt, capture }: OperationState<"assistant.ready">,
): Promise<void> {
  const { lane, hub } = drive;
  const { models } = hub.config;
  // Dispatch has just found both registered.
  const model = hub.findModel(capture.model) as Model;
  const agent = agentOf(lane) as Agent;
  const tools = capture.activeToolNames.flatMap((name) => agent.tools.get(name)?.declaration ?? []);

  let prompt: Prompt;
  try {
    prompt = await preparePrompt(drive, agent, model);
  } catch (error) {
    if (error instanceof Interrupted) throw error;
    return drive.advance("fail", (tx) => endOperation(tx, callbackFailure("Preparing the request", error)));
  }
  const options = await requestOptions(drive, model, "turn");

  // A crash after this commit leaves an orphan, which recovery stores as a failed attempt.
  const intent = await drive.intend("request", (tx) => {
    const request = requestIntent(model, tx.now);
    tx.enter({ at: "assistant.effect_pending", attempt, request });
    tx.emit({ type: "turn_start" });
    return request;
  });
  if (!intent) return;

  await receiveResponse(
    drive,
    "turn",
    intent,
    { model, toolNames: tools.map(({ name }) => name) },
    (signal, onFrame, context) => {
      const request: ModelRequest = {
        purpose: "turn",
        sessionId: hub.session.id,
        model,
        systemPrompt: prompt.systemPrompt,
        get messages() {
          return prompt.messages();
        },
        tools,
        thinkingLevel: capture.thinkingLevel,
        options,
        signal,
        onPayload: payloadHook(drive, model, "turn"),
      };
      return models.stream(request, onFrame, context);
    },
  );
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
  const { message: received, failure } = await streamResponse(drive, purpose, blank, call, log.add);
  await log.delivery;
  const { message } = await runHook(drive, "after_response", { message: received }, (event, answer) =>
    answer.message ? { message: toResponse({ ...answer.message, usage: received.usage }, blank) } : event,
  );
  await drive.settle("settle", (tx) => {
    const response = { message, failure: message.stopReason === received.stopReason ? failure : undefined };
    settleResponse(tx, drive, response, { asked, framesStored: log.close() });
  });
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
