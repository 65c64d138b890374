import type { Frame } from "@keelson/core";
import {
  type AssistantMessage,
  completeUsage,
  isJsonObject,
  type JsonObject,
  type ToolCall,
} from "@keelson/session";
import type { PiEvent } from "./pi-types.ts";

type Block = AssistantMessage["content"][number];

/** pi-ai's last word on a response, and the argument text of each call by content index. */
export interface Reading {
  readonly message: AssistantMessage;
  readonly argumentTexts: readonly (string | undefined)[];
}

const MAX_SCRATCH_CHARS = 256;

/** Turns pi-ai's events into frames. It never waits between two, since pi-ai's queue is quadratic in a backlog. */
export async function readEvents(
  events: AsyncIterable<object>,
  onFrame: (frame: Frame) => void,
): Promise<Reading> {
  const argumentTexts: (string | undefined)[] = [];
  for await (const event of events as AsyncIterable<PiEvent>) {
    if (event.type === "text_delta" || event.type === "thinking_delta") {
      if (event.delta) onFrame({ type: event.type, contentIndex: event.contentIndex, delta: event.delta });
    } else if (event.type === "toolcall_delta" && event.delta) {
      const { type, contentIndex, delta } = event;
      argumentTexts[contentIndex] = (argumentTexts[contentIndex] ?? "") + delta;
      dropScratch(event.partial.content[contentIndex]);
      onFrame({ type, contentIndex, delta });
    } else if (event.type === "toolcall_start") {
      const { type, contentIndex } = event;
      const call = event.partial.content[contentIndex];
      if (call?.type === "toolCall") onFrame({ type, contentIndex, id: call.id, name: call.name });
    } else if (event.type === "done" || event.type === "error") {
      return { message: event.type === "done" ? event.message : event.error, argumentTexts };
    }
  }
  throw new Error("The stream ended without a response.");
}

// pi-ai parses all of a call's argument text again at each delta, which for a large file takes many seconds.
// Its result is not used here, so its buffer is swapped for text that no arguments start with.
function dropScratch(block: object | undefined): void {
  const scratch = (block ?? {}) as { partialArgs?: string; partialJson?: string };
  if ((scratch.partialArgs?.length ?? 0) > MAX_SCRATCH_CHARS) scratch.partialArgs = "?";
  if ((scratch.partialJson?.length ?? 0) > MAX_SCRATCH_CHARS) scratch.partialJson = "?";
}

/** A copy of the message with only the fields that Keelson stores, and with strictly parsed arguments. */
export function settledMessage({ message, argumentTexts }: Reading): AssistantMessage {
  const { api, provider, model, responseId, stopReason, deferred, timestamp } = message;
  const finished = stopReason === "stop" || stopReason === "toolUse";
  // Only the last call can have been cut before its first delta.
  const lastCall = message.content.findLastIndex((block) => block.type === "toolCall");
  const content = message.content.map((block, index): Block => {
    if (block.type === "toolCall")
      return settledCall(block, argumentTexts[index], finished || index < lastCall);
    if (block.type === "text") return { type: "text", text: block.text, ...present(block, "textSignature") };
    return {
      type: "thinking",
      thinking: block.thinking,
      ...present(block, "thinkingSignature"),
      ...present(block, "redacted"),
    };
  });
  return {
    role: "assistant",
    content,
    api,
    provider,
    model,
    ...(responseId && { responseId }),
    usage: completeUsage(message.usage),
    stopReason,
    ...(deferred && { deferred }),
    timestamp,
  };
}

function settledCall(block: ToolCall, text: string | undefined, finished: boolean): ToolCall {
  const call = { type: block.type, id: block.id, name: block.name, ...present(block, "thoughtSignature") };
  // No text at all is a call without arguments, or one that came in a single piece.
  const whole = text?.trim() ? parseObject(text) : finished && block.arguments;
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

function present<T, K extends keyof T>(record: T, key: K): Partial<Pick<T, K>> | undefined {
  return record[key] ? ({ [key]: record[key] } as Pick<T, K>) : undefined;
}
