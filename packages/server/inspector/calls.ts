// A tool call is in turn a question, a running tool, a result that waits for an earlier one, and an entry. Here each of
// those becomes the same thing, so that one card can follow the call all the way.
import type {
  AssistantMessage,
  Entry,
  JsonValue,
  LaneSnapshot,
  MessageBody,
  OperationSnapshot,
  ToolCall,
  ToolOutput,
  ToolResultMessage,
  Wait,
} from "keelson";
import { useRef } from "preact/hooks";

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
  /** It no longer asks, and has not started. */
  readonly isDecided?: true;
  /** Its session is set aside, so nothing is running it. */
  readonly isSetAside?: boolean;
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
export function useOpenCalls(snapshot: LaneSnapshot | undefined): readonly Call[] {
  const last = useRef<{ responseId?: string; calls: readonly Call[] }>({ calls: [] });
  if (!snapshot?.operation) return [];
  const { operation, transcript, setAside } = snapshot;
  const response = transcript.findLast(
    (entry) => entry.type === "message" && entry.message.role === "assistant",
  );
  const calls = shownCalls(operation, response);

  // Between its decision and its start a call is in no part of a snapshot, so its card is kept from the one before.
  // If it asks again instead, it does so under a new id.
  const before = last.current.responseId === response?.id ? last.current.calls : [];
  const drawn = new Set(before.map(({ invocationId }) => invocationId));
  const asksAnew = [...calls.values()].some((call) => isQuestion(call) && !drawn.has(call.invocationId));
  for (const call of asksAnew ? [] : before.filter(isQuestion)) {
    const { invocationId } = call;
    if (!calls.has(invocationId) && !transcript.some(({ id }) => id === invocationId))
      calls.set(invocationId, { ...call, waits: [], isDecided: true });
  }
  const sorted = [...calls.values()].sort((a, b) => (a.invocationId < b.invocationId ? -1 : 1));
  last.current = { responseId: response?.id, calls: sorted };
  return setAside ? sorted.map((call) => ({ ...call, isSetAside: true })) : sorted;
}

const isQuestion = ({ isDecided, waits }: Call) => isDecided || waits?.[0]?.kind === "approval";

function shownCalls({ runningTools, finishedTools, waits }: OperationSnapshot, response: Entry | undefined) {
  const message = response?.type === "message" ? response.message : undefined;
  const blocks = message?.role === "assistant" ? message.content : [];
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
  return calls;
}
