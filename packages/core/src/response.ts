import {
  type AssistantMessage,
  type DeferredHandle,
  entryIdTimestamp,
  type ToolCall,
  ZERO_USAGE,
} from "@keelson/session";
import type { ModelFailure, ModelResponse } from "./models.ts";
import type { RequestIntent } from "./state/operation.ts";

/** What a settled response means for its run. */
export type Verdict =
  | { readonly kind: "aborted" }
  | { readonly kind: "overflow"; readonly error: string }
  | { readonly kind: "deferred"; readonly handle: DeferredHandle }
  | { readonly kind: "error"; readonly error: string; readonly failure: ModelFailure }
  | { readonly kind: "tools" }
  | { readonly kind: "answer" };

/** Classifies a response. The first rule that matches wins. */
export function classifyResponse(
  { message, failure }: ModelResponse,
  situation: { readonly cancelled: boolean; readonly canPoll: boolean },
): Verdict {
  const fail = (error: string, retryable: boolean): Verdict => ({
    kind: "error",
    error: message.errorMessage || error,
    failure: failure ?? { retryable },
  });
  if (situation.cancelled) return { kind: "aborted" };
  if (failure?.overflow)
    return { kind: "overflow", error: message.errorMessage || "The request is too large." };
  if (message.stopReason === "deferred") {
    const handle = message.deferred;
    const valid = handle?.id && handle.provider === message.provider && handle.modelId === message.model;
    if (!valid) return fail("The provider deferred its response without a valid handle.", false);
    return situation.canPoll
      ? { kind: "deferred", handle }
      : fail("The model port cannot poll a deferred response.", false);
  }
  if (failure || message.stopReason === "error") return fail("The request failed.", false);
  if (message.stopReason === "aborted" || message.stopReason === "pending") {
    return fail("The stream ended before the response did.", true);
  }
  if (message.content.some((block) => block.type === "toolCall")) return { kind: "tools" };
  // A model that spent tokens to end its turn, as some do after a tool result, has chosen to say nothing.
  const empty =
    message.usage.output === 0 &&
    message.content.every((block) => block.type === "text" && block.text === "");
  return empty ? fail("The model sent an empty response.", true) : { kind: "answer" };
}

/** The response as it is stored: its stop reason agrees with the verdict. */
export function markResponse(message: AssistantMessage, verdict: Verdict): AssistantMessage {
  if (verdict.kind === "aborted")
    return { ...message, stopReason: "aborted", errorMessage: "The run was aborted." };
  return "error" in verdict ? { ...message, stopReason: "error", errorMessage: verdict.error } : message;
}

/** Why a call's arguments cannot be trusted, if they cannot. */
export function argumentsRefusal(message: AssistantMessage, call: ToolCall): "cut" | "malformed" | undefined {
  const incomplete = call.partialArguments !== undefined;
  // Arguments that the limit cut can still happen to parse, so the last block is never trusted.
  if (message.stopReason === "length" && (incomplete || message.content.at(-1) === call)) return "cut";
  return incomplete ? "malformed" : undefined;
}

/** A response before its first frame. */
export function blankResponse({ responseId, model, api }: Omit<RequestIntent, "usageId">): AssistantMessage {
  return {
    role: "assistant",
    content: [],
    api,
    provider: model.provider,
    model: model.modelId,
    usage: ZERO_USAGE,
    stopReason: "pending",
    timestamp: entryIdTimestamp(responseId),
  };
}
