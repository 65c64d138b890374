import type { Frame, ModelCall, ModelResponse } from "@keelson/core";
import { redact } from "@keelson/providers";
import { type AssistantMessage, errorMessage, ZERO_USAGE } from "@keelson/session";
import { type Exchange, observing } from "./exchange.ts";
import { type Diagnosis, diagnose } from "./failure.ts";
import { withheldValues } from "./keys.ts";
import type { PiModel } from "./pi-types.ts";
import { type Reading, readEvents, settledMessage } from "./read-events.ts";

/** Makes one call to pi-ai and settles it, however it ends, as the port's response. */
export async function attempt(
  call: ModelCall,
  key: string | undefined,
  start: () => AsyncIterable<object>,
  onFrame: (frame: Frame) => void,
): Promise<ModelResponse> {
  const model = call.model as PiModel;
  const exchange: Exchange = {
    withheld: withheldValues(model, key),
    secrets: [],
    chatCompletions: model.api === "openai-completions",
  };
  let reading: Reading;
  try {
    call.signal.throwIfAborted();
    reading = await readEvents(observing(exchange, start), onFrame);
  } catch (error) {
    reading = { message: { ...emptyMessage(call), errorMessage: errorMessage(error) }, argumentTexts: [] };
  }
  const settle = (stopReason: AssistantMessage["stopReason"]) =>
    settledMessage({ ...reading, message: { ...reading.message, stopReason } });

  if (call.signal.aborted && reading.message.stopReason !== "deferred") return { message: settle("aborted") };
  const diagnosis = await diagnose(reading.message, exchange, model.contextWindow);
  if (diagnosis) return failed(call, diagnosis, [key ?? "", ...exchange.secrets], settle("error"));
  // pi-ai overlooks the event with which the Responses format reports its output limit.
  return { message: settle(exchange.finishReason === "incomplete" ? "length" : reading.message.stopReason) };
}

/** A failed response, with its text redacted. */
export function failed(
  call: ModelCall,
  { text, failure }: Diagnosis,
  secrets: readonly string[] = [],
  message = emptyMessage(call),
): ModelResponse {
  return { message: { ...message, errorMessage: redactCall(call, text, secrets) }, failure };
}

/** `text` without `secrets`, nor the URL or header values of this call. */
export function redactCall(call: ModelCall, text: string, secrets: readonly string[]): string {
  const { baseUrl, headers } = call.model as PiModel;
  const values = [baseUrl, ...Object.values(headers ?? {}), ...Object.values(call.options.headers ?? {})];
  return redact(text, [...secrets, ...values.filter(Boolean)]);
}

function emptyMessage({ model: { api, provider, id } }: ModelCall): AssistantMessage {
  return {
    role: "assistant",
    content: [],
    api,
    provider,
    model: id,
    usage: ZERO_USAGE,
    stopReason: "error",
    timestamp: Date.now(),
  };
}
