import {
  type AssistantMessage,
  completeUsage,
  isJsonObject,
  type JsonObject,
  type StopReason,
  type ToolCall,
} from "@keelson/session";

/** A library's last word on a response. */
export interface Reading {
  /** What came, in the fields to store. If it failed, it has the stop reason `error` and the unredacted text. */
  readonly message: AssistantMessage;
  /** The raw argument text of each call, by content index. It is parsed strictly, in place of `arguments`. */
  readonly argumentTexts?: readonly (string | undefined)[];
  /** What the library knows of the exchange. It counts only if the request did not use the global `fetch`. */
  readonly reported?: {
    readonly status?: number;
    readonly headers?: Headers;
    readonly errorBody?: string;
    /** The provider's own word for why the response ended. */
    readonly finishReason?: string;
    readonly networkError?: unknown;
  };
}

/** The message to store: it ended for `stopReason`, and a call that is not whole is marked so that it never runs. */
export function settledMessage(
  { message, argumentTexts }: Reading,
  stopReason: StopReason,
): AssistantMessage {
  const { errorMessage: _unredacted, ...fields } = message;
  const finished = stopReason === "stop" || stopReason === "toolUse";
  // Only the last call can have been cut before its first delta.
  const lastCall = message.content.findLastIndex((block) => block.type === "toolCall");
  const content = message.content.map((block, index) =>
    block.type === "toolCall"
      ? settledCall(block, argumentTexts?.[index], finished || index < lastCall)
      : block,
  );
  return { ...fields, content, usage: completeUsage(message.usage), stopReason };
}

function settledCall(call: ToolCall, text: string | undefined, finished: boolean): ToolCall {
  // No text at all is a call without arguments, or one that came in a single piece.
  const whole = text?.trim() ? parseObject(text) : finished && call.arguments;
  return whole ? { ...call, arguments: whole } : { ...call, arguments: {}, partialArguments: text ?? "" };
}

function parseObject(text: string): JsonObject | undefined {
  try {
    const value = JSON.parse(text);
    return isJsonObject(value) ? value : undefined;
  } catch {
    return undefined;
  }
}
