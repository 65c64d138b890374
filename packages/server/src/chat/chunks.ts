import {
  type Entry,
  type JsonObject,
  type JsonValue,
  messageText,
  type ToolResultMessage,
  type Wait,
} from "keelson";
import type { CallInfo } from "./answers.ts";

/** The chunks of the AI SDK's UI message stream that Keelson sends. */
export type Chunk =
  | { readonly type: "start"; readonly messageId: string }
  | { readonly type: "start-step" | "finish-step" | "abort" }
  | { readonly type: `${TextKind}-start`; readonly id: string }
  | { readonly type: `${TextKind}-delta`; readonly id: string; readonly delta: string }
  | { readonly type: `${TextKind}-end`; readonly id: string; readonly providerMetadata?: JsonObject }
  | {
      readonly type: "tool-input-available";
      readonly toolCallId: string;
      readonly toolName: string;
      readonly input: JsonObject;
      /** Keeps the browser from running the tool itself. */
      readonly providerExecuted: boolean;
      readonly providerMetadata?: { readonly keelson: CallInfo };
    }
  | { readonly type: "tool-approval-request"; readonly toolCallId: string; readonly approvalId: string }
  | { readonly type: `tool-${ToolEnding["state"]}`; readonly toolCallId: string; readonly errorText?: string }
  | { readonly type: "data-waiting"; readonly id: string; readonly data: { readonly waits: readonly Wait[] } }
  | { readonly type: "finish"; readonly finishReason: "stop" | "length" | "tool-calls" }
  | { readonly type: "error"; readonly errorText: string };

/** The kinds of part that hold text. */
export type TextKind = "text" | "reasoning";

/** Marks the text of a response that stopped at the model's output limit. */
export const TRUNCATED = { keelson: { truncated: true } };

/** How a tool's part ends. */
export type ToolEnding =
  | { readonly state: "output-available"; readonly output: JsonValue }
  | { readonly state: "output-error"; readonly errorText: string }
  | { readonly state: "output-denied" };

/** A tool's result, placed or not. */
export type ToolOutcome = Pick<Entry<"message">, "approval" | "external" | "json"> & {
  readonly message: Pick<ToolResultMessage, "content" | "isError">;
};

/** A result as a chat shows it: what the model saw. `details` stay on the server. */
export function toolEnding({ message, approval, json }: ToolOutcome): ToolEnding {
  if (approval && approval.decision !== "approved") return { state: "output-denied" };
  const text = messageText(message);
  return message.isError
    ? { state: "output-error", errorText: text }
    : { state: "output-available", output: json ? valueIn(text) : text };
}

/** The value, unless its text was cut short, or has a key at which the AI SDK would give up the whole stream. */
function valueIn(text: string): JsonValue {
  try {
    return JSON.parse(text, (key, value) => {
      if (key === "__proto__" || (key === "constructor" && Object.hasOwn(Object(value), "prototype")))
        throw new SyntaxError(key);
      return value;
    });
  } catch {
    return text;
  }
}

/** How a call was answered, if it asked a person for anything. */
export function infoOf(
  invocationId: string,
  { approval, external }: Pick<ToolOutcome, "approval" | "external">,
  lane?: string,
): CallInfo | undefined {
  if (!approval && !external?.client) return undefined;
  const { decision, by: decidedBy, reason } = approval ?? {};
  const answeredBy = external?.client && external.by;
  return {
    invocationId,
    lane,
    decision,
    decidedBy,
    reason: decision === "denied" ? reason : undefined,
    answeredBy,
  };
}

/** The id of the message that answers a user's entry. It is the same in a stream, a replay and the history. */
export const answerId = (entryId: string) => `${entryId}-answer`;

/** A call's id in a chat. A provider's own ids need not be unique, so its place stands in for them. */
export const callId = (responseId: string, contentIndex: number) => `${responseId}:${contentIndex}`;

/** The same for a subagent's call, whose response is not among the chat's entries. */
export const subagentCallId = (responseId: string, contentIndex: number) => `${responseId}/${contentIndex}`;

/** The response that a `callId` names. */
export const responseOf = (id: string) => /^(.+):\d+$/.exec(id)?.[1];
