// A tool call is in turn a question, a running tool, a result that waits for an earlier one, and an entry. Here each of
// those becomes the same thing, so that one card can follow the call all the way.
import type {
  AssistantMessage,
  Entry,
  JsonValue,
  MessageBody,
  OperationSnapshot,
  ToolCall,
  ToolOutput,
  ToolResultMessage,
  Wait,
} from "keelson";

/** What is known of a tool call. */
export interface Call
  extends Pick<MessageBody, "approval" | "external" | "startedAt" | "recovered" | "causes"> {
  readonly invocationId: string;
  readonly toolName: string;
  /** The arguments as the model wrote them, unless its response is not loaded. */
  readonly written?: JsonValue;
  /** Those that are asked about or run, which a schema, a hook or an approver may have changed. */
  readonly args?: JsonValue;
  readonly waits?: readonly Wait[];
  readonly partialResult?: ToolOutput;
  readonly result?: ToolResultMessage;
  readonly waited?: true;
  readonly redactedAt?: number;
  /** Its result is an entry. */
  readonly isStored?: true;
}

function writtenIn(block: AssistantMessage["content"][number] | undefined): JsonValue | undefined {
  return block?.type === "toolCall" ? (block.partialArguments ?? block.arguments) : undefined;
}

/** The calls whose results are among these entries, by id. Results are placed in the order of their calls. */
export function storedCalls(entries: readonly Entry[]): Map<string, Call> {
  const calls = new Map<string, Call>();
  let unanswered: ToolCall[] = [];
  for (const entry of entries) {
    if (entry.type !== "message") continue;
    const { id: invocationId, message } = entry;
    if (message.role === "assistant")
      unanswered = message.content.filter((block) => block.type === "toolCall");
    if (message.role !== "toolResult") continue;
    const { toolName } = message;
    const written = writtenIn(unanswered.shift());
    calls.set(invocationId, { ...entry, invocationId, toolName, written, result: message, isStored: true });
  }
  return calls;
}

/** The calls of the open turn that have asked, started or ended, in the order in which the model made them. */
export function openCalls(operation: OperationSnapshot, entries: readonly Entry[]): Call[] {
  const { runningTools, finishedTools, waits } = operation;
  const messages = entries.flatMap((entry) => (entry.type === "message" ? entry.message : []));
  const blocks = messages.findLast((message) => message.role === "assistant")?.content ?? [];
  const calls = new Map<string, Call>();
  for (const wait of waits) {
    // A subagent's questions belong to its own lane.
    if (wait.kind === "approval" && wait.lane === undefined)
      calls.set(wait.invocationId, { ...wait, waits: [wait] });
  }
  for (const call of [...runningTools, ...finishedTools]) {
    const own = waits.filter((wait) => "invocationId" in wait && wait.invocationId === call.invocationId);
    calls.set(call.invocationId, { ...call, written: writtenIn(blocks[call.contentIndex]), waits: own });
  }
  return [...calls.values()].sort((a, b) => (a.invocationId < b.invocationId ? -1 : 1));
}
