import type { ModelCost } from "@keelson/core";
import {
  type AssistantMessage,
  isJsonObject,
  type JsonObject,
  type JsonValue,
  type StopReason,
  type ToolCall,
} from "@keelson/session";
import type { Spent } from "./bill.ts";
import { parseJson } from "./events.ts";
import type { Seen } from "./seen.ts";

/** A library's last word on a response. */
export interface Reading {
  /** What came, in the fields to store. If it failed, it has the stop reason `error` and the unredacted text. */
  readonly message: AssistantMessage;
  /** The raw argument text of each call, by content index. It is parsed strictly, in place of `arguments`. */
  readonly argumentTexts?: readonly (string | undefined)[];
  /** What the library knows of the response. It counts only for what was not seen on the wire. */
  readonly reported?: Seen;
  /** The prices that apply, if the provider had another model answer. */
  readonly cost?: ModelCost;
  /** What the library knows of the bill, beyond the message's usage. */
  readonly spent?: Spent;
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
  return { ...fields, content, stopReason };
}

function settledCall(call: ToolCall, text: string | undefined, finished: boolean): ToolCall {
  // No text at all is a call without arguments, or one that came in a single piece.
  const whole = text?.trim() ? parseObject(text) : finished && call.arguments;
  return whole ? { ...call, arguments: whole } : { ...call, arguments: {}, partialArguments: text ?? "" };
}

function parseObject(text: string): JsonObject | undefined {
  const value = parseJson<JsonValue>(text);
  // Some models and gateways encode the arguments twice.
  if (typeof value === "string") return parseObject(value);
  return isJsonObject(value) ? value : undefined;
}
