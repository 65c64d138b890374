import {
  completeUsage,
  type EntryBody,
  type JsonObject,
  type JsonValue,
  type Message,
  type PartialUsage,
  type UserMessage,
} from "keelson";
import { z } from "zod";
import { conform, messageShape, userContent } from "../shapes.ts";

/** Tells the person of something that did not carry over as it was. */
export type Remark = (remark: string) => void;

/** Records that the model never saw, and that become plain custom entries without a remark. */
const SETTINGS = ["model_change", "thinking_level_change", "active_tools_change", "session_info", "label"];

const withRole = z.object({ role: z.string() });
const withContent = z.object({ content: userContent });
const custom = z.object({ customType: z.string().min(1), data: z.unknown().optional() });
const branchSummary = z.object({ summary: z.string(), fromId: z.string().nullish() });
const compaction = z.object({
  summary: z.string(),
  tokensBefore: z.number().nullish(),
  retainedTail: z.array(z.unknown()).nullish(),
});
const bashExecution = z.object({
  command: z.string(),
  output: z.string().nullish(),
  exitCode: z.number().nullish(),
  cancelled: z.boolean().nullish(),
  truncated: z.boolean().nullish(),
  excludeFromContext: z.boolean().nullish(),
});

/**
 * The entries that stand for one record: at least one. A record that Keelson has no type for is kept whole as a
 * custom entry, followed by the user message that the model saw of it, if any.
 * A branch summary's `fromId` is still the file's, and a compaction has only the tail that it carries itself.
 */
export function toBodies(
  record: JsonObject & { type: string },
  timestamp: number,
  remark: Remark,
): EntryBody[] {
  const kept = (kind: string, seen: Message[] = []): EntryBody[] => [
    { type: "custom", customType: `pi.${kind}`, data: record },
    ...seen.map((message) => ({ type: "message", message }) as const),
  ];
  switch (record.type) {
    case "message": {
      const { role } = conform(withRole, record.message, "message");
      const seen = toMessages(record.message, timestamp, remark);
      return seen[0]?.role === role ? [{ type: "message", message: seen[0] }] : kept("message", seen);
    }
    case "custom_message":
      return kept(record.type, [userMessage(conform(withContent, record, "record").content, timestamp)]);
    case "custom": {
      const { customType, data } = conform(custom, record, "record");
      return [{ type: "custom", customType, data: data as JsonValue }];
    }
    case "branch_summary": {
      const { summary, fromId } = conform(branchSummary, record, "branch summary");
      return [{ type: "branch_summary", summary, fromId: fromId ?? null }];
    }
    case "compaction": {
      const { summary, tokensBefore, retainedTail: tail } = conform(compaction, record, "compaction");
      const retainedTail = (tail ?? []).flatMap((message) => toMessages(message, timestamp, remark));
      return [{ type: "compaction", summary, tokensBefore: tokensBefore ?? 0, retainedTail }];
    }
    default:
      if (!SETTINGS.includes(record.type)) {
        remark(`The record type ${JSON.stringify(record.type)} is unknown. It is kept as a custom entry`);
      }
      return kept(record.type);
  }
}

/** What the model saw of a message: one message, or none. */
function toMessages(input: unknown, recordedAt: number, remark: Remark): Message[] {
  const given: { role: string; timestamp?: unknown; usage?: PartialUsage } = conform(
    withRole,
    input,
    "message",
  );
  const timestamp = typeof given.timestamp === "number" ? given.timestamp : recordedAt;
  const checked = (message: object) => [
    conform(messageShape, { ...message, timestamp }, "message") as Message,
  ];
  switch (given.role) {
    case "user":
      return checked(given);
    case "assistant":
      return checked({ ...given, usage: completeUsage(given.usage) });
    case "toolResult":
      return checked({ isError: false, ...given });
    case "custom":
    case "hookMessage":
      return [userMessage(conform(withContent, given, "message").content, timestamp)];
    case "bashExecution": {
      const run = conform(bashExecution, given, "message");
      return run.excludeFromContext ? [] : [userMessage(describeCommand(run), timestamp)];
    }
    default:
      remark(
        `The message role ${JSON.stringify(given.role)} is unknown. The model will not see that message`,
      );
      return [];
  }
}

function userMessage(content: UserMessage["content"], timestamp: number): UserMessage {
  return { role: "user", content, timestamp };
}

function describeCommand({ command, output, exitCode, cancelled, truncated }: z.infer<typeof bashExecution>) {
  return [
    `I ran a shell command.\n$ ${command}`,
    output || "[It printed nothing.]",
    truncated && "[The output was cut short.]",
    cancelled && "[It was cancelled.]",
    exitCode && `[It exited with code ${exitCode}.]`,
  ]
    .filter(Boolean)
    .join("\n");
}
