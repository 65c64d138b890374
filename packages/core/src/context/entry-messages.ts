import type { Entry, Message, UserMessage } from "@keelson/session";

/** Turns a custom entry into what the model sees of it. It must give the same answer every time. */
export type EntryProjector = (entry: Entry<"custom">) => readonly Message[] | undefined;

/** Projectors by custom type. */
export type EntryProjectors = Readonly<Record<string, EntryProjector>>;

/** The messages that an entry holds for the model, a compaction's own summary aside. */
export function entryMessages(entry: Entry, projectors: EntryProjectors): readonly Message[] {
  switch (entry.type) {
    case "message":
      return [entry.message];
    case "compaction":
      return entry.retainedTail;
    case "branch_summary":
      return [summaryMessage("Another branch of this conversation was tried and left. In summary:", entry)];
    case "custom":
      // Its projector would expect the data.
      if (entry.redactedAt !== undefined) return [];
      return (Object.hasOwn(projectors, entry.customType) && projectors[entry.customType]?.(entry)) || [];
  }
}

/** How the model is shown a summary. */
export function summaryMessage(lead: string, entry: Entry<"compaction" | "branch_summary">): UserMessage {
  const text = `${lead}\n\n<summary>\n${entry.summary}\n</summary>`;
  return { role: "user", content: [{ type: "text", text }], timestamp: entry.timestamp };
}

/** Whether a message is a response that never completed. The model is not shown those. */
export function isFailedResponse(message: Message): boolean {
  if (message.role !== "assistant") return false;
  return message.stopReason !== "stop" && message.stopReason !== "length" && message.stopReason !== "toolUse";
}

/** The position of the newest response, or -1. */
export function lastResponseAt(messages: readonly Message[]): number {
  return messages.findLastIndex(({ role }) => role === "assistant");
}
