// What a redaction leaves. Each function lists the fields that stay, so one that an import brought, or that is added
// later, goes by default. What stays is the shape of the history: who spoke and when, and which result answers which call.
import type { AssistantMessage, Message, NewEntry, ToolCall } from "@keelson/session";
import { withoutSignature } from "../context/provider-context.ts";

/** Stands in for text that was erased, and for a fingerprint of it. */
export const REDACTED = "[redacted]";

const NOTE = { type: "text", text: REDACTED } as const;

/** A message without its content. */
export function blankMessage(message: Message): Message {
  const { timestamp } = message;
  switch (message.role) {
    case "user":
      return { role: "user", content: [NOTE], timestamp, subagent: message.subagent };
    case "toolResult": {
      const { toolCallId, toolName, isError } = message;
      return { role: "toolResult", toolCallId, toolName, content: [NOTE], isError, timestamp };
    }
    case "assistant": {
      const calls = message.content.flatMap((block) => (block.type === "toolCall" ? blankCall(block) : []));
      return { ...unsigned(message, [NOTE, ...calls]), errorMessage: message.errorMessage && REDACTED };
    }
  }
}

/** A response without the arguments of some of its calls, and without the reasoning, which a signature may hold too. */
export function blankCalls(message: AssistantMessage, callIds: ReadonlySet<string>): AssistantMessage {
  const content = message.content.flatMap((block): AssistantMessage["content"] => {
    if (block.type === "thinking") return [];
    return [block.type === "toolCall" && callIds.has(block.id) ? blankCall(block) : withoutSignature(block)];
  });
  return { ...unsigned(message, content), errorMessage: message.errorMessage };
}

/** An entry without its content. A compaction's retained tail is other entries' content, and stays. */
export function blankEntry(entry: NewEntry, now: number): NewEntry {
  const { id, parentId, timestamp, redactedAt = now } = entry;
  const place = { id, parentId, timestamp, redactedAt };
  switch (entry.type) {
    case "message": {
      const { type, message, actor, approval, external, startedAt, recovered, adapted } = entry;
      const decision = approval && { ...approval, args: undefined, reason: undefined };
      const facts = { actor, approval: decision, external, startedAt, recovered, adapted };
      return { ...place, type, message: blankMessage(message), ...facts };
    }
    case "compaction": {
      const { type, retainedTail, tokensBefore, adapted } = entry;
      return { ...place, type, summary: REDACTED, retainedTail, tokensBefore, adapted };
    }
    case "branch_summary":
      return { ...place, type: entry.type, summary: REDACTED, fromId: entry.fromId };
    case "custom":
      return { ...place, type: entry.type, customType: entry.customType };
  }
}

function blankCall({ type, id, name, namespace }: ToolCall): ToolCall {
  return { type, id, name, namespace, arguments: {} };
}

/**
 * A provider checks a response of its own against the signatures and ids that it gave, and could look the original up
 * by them. With no `api` of its own, the response is shown to every model as another model's.
 */
function unsigned(message: AssistantMessage, content: AssistantMessage["content"]): AssistantMessage {
  const { role, provider, model, usage, stopReason, deferred, timestamp } = message;
  return { role, content, api: "redacted", provider, model, usage, stopReason, deferred, timestamp };
}
