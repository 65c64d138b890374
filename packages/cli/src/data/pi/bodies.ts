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

/** The fields that the entry of each type stands for, besides those that every record has. */
const COMMON_FIELDS = ["type", "timestamp", "id", "parentId"];
const CARRIED_FIELDS = {
  message: ["message"],
  custom: ["customType", "data"],
  branch_summary: ["summary", "fromId"],
  compaction: ["summary", "tokensBefore", "retainedTail", "firstKeptEntryId", "firstKeptEntryIndex"],
};

const withRole = z.object({ role: z.string() });
/** pi writes null for a figure that it could not work out. Any other value would count as zero. */
const figure = z.number().nullish();
const figures = { input: figure, output: figure, cacheRead: figure, cacheWrite: figure };
const withUsage = z.object({
  usage: z
    .object({ ...figures, totalTokens: figure, cost: z.object({ ...figures, total: figure }).nullish() })
    .nullish(),
});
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
 * So is one with a field that its entry has no room for, followed by that entry.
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
  const carried = (body: EntryBody): EntryBody[] => {
    const fields = [...COMMON_FIELDS, ...CARRIED_FIELDS[body.type]];
    return Object.keys(record).every((field) => fields.includes(field)) ? [body] : [...kept(body.type), body];
  };
  switch (record.type) {
    case "message": {
      const { role } = conform(withRole, record.message, "message");
      const seen = toMessages(record.message, timestamp, remark);
      return seen[0]?.role === role ? carried({ type: "message", message: seen[0] }) : kept("message", seen);
    }
    case "custom_message":
      return kept(record.type, [userMessage(conform(withContent, record, "record").content, timestamp)]);
    case "custom": {
      const { customType, data } = conform(custom, record, "record");
      return carried({ type: "custom", customType, data: data as JsonValue });
    }
    case "branch_summary": {
      const { summary, fromId } = conform(branchSummary, record, "branch summary");
      return carried({ type: "branch_summary", summary, fromId: fromId ?? null });
    }
    case "compaction": {
      const { summary, tokensBefore, retainedTail: tail } = conform(compaction, record, "compaction");
      const retainedTail = (tail ?? []).flatMap((message) => toMessages(message, timestamp, remark));
      const body = { type: "compaction", summary, tokensBefore: tokensBefore ?? 0, retainedTail } as const;
      return retainedTail.length < (tail?.length ?? 0) ? [...kept(body.type), body] : carried(body);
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
  const checked = (message: object) => [conform(messageShape, { ...message, timestamp }, "message")];
  switch (given.role) {
    case "user":
      return checked(given);
    case "assistant":
      conform(withUsage, given, "message");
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
