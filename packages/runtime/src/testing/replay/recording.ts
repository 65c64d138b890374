// A stored run, read as turns. It reads the run's entries and the history that its model saw, and no more of the session.
import {
  addresses,
  type EntryProjectors,
  isFailedResponse,
  isUnknownOutcome,
  type Limits,
  type OperationResult,
  REMINDER_LEAD,
  readResult,
  readTranscript,
} from "@keelson/core/internal";
import {
  type AssistantMessage,
  type Context,
  type Entry,
  InvalidInput,
  type LanePins,
  lanePins,
  messageText,
  type Session,
  type ToolCall,
  type ToolResultMessage,
  type ValueAddress,
} from "@keelson/session";

/** A call, and what became of it. */
export interface RecordedCall {
  readonly block: ToolCall;
  /** Its id is the call's `invocationId`. */
  readonly result: Entry<"message"> & { readonly message: ToolResultMessage };
  /** An abort, a crash or an interruption gave it its result, so that says nothing of its tool. */
  readonly cutShort: boolean;
  /** Its tool ended the run. That is not stored, but no request follows. */
  readonly terminates: boolean;
  /** Format 1 stored nothing of what a schema made of a call's arguments. */
  readonly unparsed: boolean;
}

/** A response that the model completed, and all that came before the next. */
interface RecordedTurn {
  readonly response: AssistantMessage;
  readonly calls: readonly RecordedCall[];
  /** What joined the history after it: messages, custom entries and summaries. */
  readonly inputs: readonly Entry[];
}

/** All that a replay needs of a run. */
export interface Recording {
  readonly result: OperationResult;
  /** Those that were not its agent's. */
  readonly limits: Partial<Limits> | undefined;
  /** Its lane's. They keep no history, so they may have been set since the run began. */
  readonly pins: LanePins;
  readonly pinsAreNewer: boolean;
  /** What the first turn was asked with, from the newest compaction on. */
  readonly history: readonly Entry[];
  readonly turns: readonly RecordedTurn[];
}

/** @throws InvalidInput unless the id is that of a run that has ended. */
export async function readRecording(
  session: Session,
  runId: string,
  projectors: EntryProjectors,
  context: Context,
): Promise<Recording> {
  const result = await readEndedRun(session, runId, context);
  const admission = await readStored(session, addresses.admission(runId), context);
  const entries = await readEntries(session, result, admission?.seq ?? 0, context);
  if (entries.some(isErasedTurn))
    throw new InvalidInput(
      `Run ${JSON.stringify(runId)} has a response or a result that was redacted. Replay another run.`,
    );
  const first = entries.find(isResponse);
  const historyTip = first ? first.parentId : result.tipId;
  const history = await readTranscript(session, historyTip, { known: new Map(), projectors }, context);
  const [charge] = first ? await session.readUsage({ cursor: first.seq, limit: 1 }, context) : [];
  const turns = toTurns(entries, result, charge !== undefined && charge.model === undefined);
  const pins = await readStored(session, lanePins(result.lane), context);
  const pinsAreNewer = pins !== undefined && first !== undefined && pins.seq > first.seq;
  return { result, history, turns, limits: admission?.value.limits, pins: pins?.value ?? {}, pinsAreNewer };
}

/** Whether an entry is a turn's response. An application can append one of its own, which has no `startedAt`. */
export function isResponse(entry: Entry): entry is Entry<"message"> & { readonly message: AssistantMessage } {
  return isAttempt(entry) && !isFailedResponse(entry.message);
}

/** The calls of a response, in order. */
export function callsOf({ content }: AssistantMessage): ToolCall[] {
  return content.filter((block) => block.type === "toolCall");
}

function isAttempt(entry: Entry): entry is Entry<"message"> {
  return entry.type === "message" && entry.message.role === "assistant" && entry.startedAt !== undefined;
}

/** Its calls have lost their arguments, and a tool that was run with none could do anything. */
function isErasedTurn(entry: Entry): boolean {
  if (entry.type !== "message" || entry.message.role === "user") return false;
  return entry.message.role === "assistant"
    ? entry.message.api === "redacted"
    : entry.redactedAt !== undefined;
}

async function readEndedRun(session: Session, runId: string, context: Context): Promise<OperationResult> {
  const result = await readResult(session, runId, context);
  const name = JSON.stringify(runId);
  if (result?.operation === "run") return result;
  if (result) throw new InvalidInput(`Operation ${name} is a ${result.operation}, not a run. Name a run.`);
  if (await session.getValue(addresses.admission(runId), context))
    throw new InvalidInput(`Run ${name} has not ended. Replay it once it has.`);
  throw new InvalidInput(
    `Session ${JSON.stringify(session.id)} has no run ${name}. Check the id; a fork has none of its source's runs.`,
  );
}

/** The entries that a run placed. One that began with `at` never leads back to the tip that it left. */
async function readEntries(
  session: Session,
  run: OperationResult,
  admittedSeq: number,
  context: Context,
): Promise<Entry[]> {
  const entries: Entry[] = [];
  if (run.tipId === null) return entries;
  const left = run.fromTipId === null ? undefined : await session.getEntry(run.fromTipId, context);
  for await (const entry of session.walkBranch({ from: run.tipId }, context)) {
    // An earlier time alone could be that of another node's clock.
    if (entry.seq <= (left?.seq ?? 0) || (entry.seq < admittedSeq && entry.timestamp < run.startedAt)) break;
    entries.push(entry);
  }
  return entries.reverse();
}

async function readStored<T>(session: Session, address: ValueAddress<T>, context: Context) {
  for await (const stored of session.walkValues(address, context))
    if (stored.key === address.key) return stored;
  return undefined;
}

function toTurns(entries: readonly Entry[], run: OperationResult, unparsed: boolean): RecordedTurn[] {
  const starts = entries.flatMap((entry, at) => (isResponse(entry) ? { at, response: entry.message } : []));
  // A run that is out of time winds down as an aborted one does.
  const wasStopped = run.kind === "aborted" || run.drained !== undefined;
  return starts.map(({ at, response }, index) => {
    const next = starts[index + 1];
    const blocks = callsOf(response);
    const after = entries.slice(at + 1, next?.at);
    const inputs = after.slice(blocks.length).filter((entry) => !isAttempt(entry));
    const terminates = next ? inputs.some(isReminder) : run.kind === "completed";
    const calls = blocks.map((block, position): RecordedCall => {
      const result = after[position] as RecordedCall["result"];
      const { message } = result;
      const cutShort = (message.isError && wasStopped && !next) || isUnknownOutcome(message);
      return { block, result, cutShort, terminates, unparsed };
    });
    return { response, calls, inputs };
  });
}

/** Whether an entry is the runtime's request for an answer that matches the output schema. */
export function isReminder(entry: Entry): boolean {
  return entry.type === "message" && messageText(entry.message).startsWith(REMINDER_LEAD);
}
