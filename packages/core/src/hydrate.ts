import {
  type Context,
  compareKeys,
  type Entry,
  EntryNotFound,
  jsonSize,
  laneHead,
  type SessionReader,
} from "@keelson/session";
import type { EntryProjectors } from "./context/entry-messages.ts";
import { HarnessFault } from "./fault.ts";
import { type Frame, pushFrame } from "./frames.ts";
import { holdUpdate, TranscriptBuilder } from "./left-out.ts";
import { isCut, type LaneView } from "./observe/snapshot.ts";
import { readOpenLaneNames, restoreLane } from "./restore.ts";
import { addresses } from "./state/addresses.ts";
import type { LaneState } from "./state/lane-state.ts";
import type { ToolOutput } from "./state/tool-batch.ts";

/** What a transcript is read into. */
export interface EntryMemory {
  /** Entries that are in memory already. They are shared, not read again, and new ones are added. */
  readonly known: Map<string, Entry>;
  /** The data of the custom entries that these read is held whole. */
  readonly projectors: EntryProjectors;
  /** For display: reading ends at this size, once it has the entries that the lane's state names. */
  readonly transcriptBytes?: number;
  /** The same, as a number of entries. */
  readonly tail?: number | undefined;
}

/** How much of the lanes that were read before it a lane can share. */
const SHARED_BYTES = 16 * 1024 * 1024;

/**
 * Reads the lanes that have an open operation and those that are `wanted`, in order of name, and then any other
 * that has a background subagent. It writes nothing. They come one by one, so that a caller can let go of each.
 * @param wanted If it is left out, every lane is.
 * @param memoryOf How each lane's transcript is read.
 * @param openNames The lanes with an open operation, if the caller has read them.
 * @throws HarnessFault naming the lane and address of a required reference that is missing or wrong.
 */
export async function* hydrateLanes(
  reader: SessionReader,
  wanted: readonly string[] | undefined,
  context: Context,
  memoryOf: (lane: string) => Partial<Omit<EntryMemory, "known">> = () => ({}),
  openNames?: readonly string[],
): AsyncIterable<LaneView> {
  const open = new Set(openNames ?? (await readOpenLaneNames(reader, context)));
  const others = wanted ?? (await reader.scanValues(laneHead(""), context)).map(({ key }) => key);
  let known = new Map<string, Entry>();
  let knownBytes = 0;
  const names = [...new Set([...open, ...others])].sort(compareKeys);
  const states = new Map<string, LaneState>();
  for (const name of names) {
    const memory = () => ({ projectors: {}, ...memoryOf(name), known });
    const lane = await hydrateLane(reader, name, open.has(name), memory, context);
    if (!lane) continue;
    const { background, operation } = lane.state;
    const parent = operation?.meta.background?.lane;
    if (background || parent !== undefined) states.set(name, lane.state);
    if (parent !== undefined && !names.includes(parent)) names.push(parent);
    yield lane;
    if (isCut(lane.transcript) || name === names.at(-1)) continue;
    knownBytes += jsonSize(lane.transcript);
    if (knownBytes > SHARED_BYTES)
      [known, knownBytes] = [new Map(lane.transcript.map((entry) => [entry.id, entry])), 0];
  }
  checkBackground(states);
}

/** A background subagent's run and its place in its parent's list are written together, so neither is ever alone. */
function checkBackground(states: ReadonlyMap<string, LaneState>): void {
  for (const { name, background = [], operation } of states.values()) {
    for (const { id, lane } of background)
      if (states.get(lane)?.operation?.meta.id !== id)
        throw HarnessFault.corrupt(name, addresses.background(name), "names a run that is not open");
    const parent = operation?.meta.background?.lane;
    if (parent !== undefined && !states.get(parent)?.background?.some(({ lane }) => lane === name))
      throw HarnessFault.corrupt(parent, addresses.background(parent), `lacks the subagent on ${name}`);
  }
}

/**
 * Reads what a lane's first snapshot needs, and nothing else, if the session has that lane.
 * @param isOpen Whether the session's pending work names it.
 * @throws HarnessFault
 */
export async function hydrateLane(
  reader: SessionReader,
  name: string,
  isOpen: boolean,
  memory: () => EntryMemory,
  context: Context,
): Promise<LaneView | undefined> {
  const state = await restoreLane(reader, name, context);
  if (isOpen && !state?.operation)
    throw HarnessFault.corrupt(name, laneHead(name), "names no open operation");
  if (!isOpen && state?.operation) throw HarnessFault.corrupt(name, addresses.pending(name));
  if (!state) return undefined;
  const transcript = await readLaneTranscript(reader, state, memory(), context);
  checkReferences(state, transcript);
  const at = state.operation?.state;
  const frames = at && "request" in at ? await readFrames(reader, at.request.responseId, context) : [];
  return { state, transcript, frames, toolUpdates: await readCheckpoints(reader, state, context) };
}

/**
 * A lane's transcript, with every entry that its state names.
 * @throws HarnessFault
 */
export function readLaneTranscript(
  reader: SessionReader,
  state: LaneState,
  memory: EntryMemory,
  context: Context,
): Promise<Entry[]> {
  return readTranscript(reader, state.tipId, memory, context, oldestNamed(state)).catch((error: unknown) => {
    throw error instanceof EntryNotFound
      ? HarnessFault.corrupt(state.name, laneHead(state.name), "leads to a missing entry")
      : error;
  });
}

/**
 * The entries from the newest compaction, or the root, to `tipId`, as memory holds them.
 * @param neededId An entry that is read whatever `transcriptBytes` says.
 */
export async function readTranscript(
  reader: SessionReader,
  tipId: string | null,
  { known, projectors, transcriptBytes, tail }: EntryMemory,
  context: Context,
  neededId?: string,
): Promise<Entry[]> {
  const builder = new TranscriptBuilder(projectors);
  let hasNeeded = neededId === undefined;
  let bytes = 0;
  let count = 0;
  /** Gives the id of the entry to add next. */
  const add = (entry: Entry): string | null => {
    const held = builder.add(entry);
    hasNeeded ||= entry.id === neededId;
    if (transcriptBytes !== undefined) bytes += jsonSize(held);
    const isEnough = ++count >= (tail ?? Infinity) || bytes > (transcriptBytes ?? Infinity);
    return (hasNeeded && isEnough) || entry.type === "compaction" ? null : entry.parentId;
  };

  let id = tipId;
  // An entry that is needed may lie before the tail.
  for (const limit of new Set([tail, undefined])) {
    if (id === null || known.has(id)) break;
    for await (const entry of reader.walkBranch({ from: id, stopAtType: "compaction", limit }, context)) {
      id = add(entry);
      if (id === null || known.has(id)) break;
    }
  }
  // Transcripts are known whole, so all that is above a known entry is known too.
  while (id !== null) {
    const entry = known.get(id);
    if (!entry) throw new EntryNotFound(id);
    id = add(entry);
  }
  const transcript = builder.transcript();
  if (!isCut(transcript)) for (const entry of transcript) known.set(entry.id, entry);
  return transcript;
}

/** The stored frames of a response that never settled, merged. */
export async function readFrames(
  reader: SessionReader,
  responseId: string,
  context: Context,
): Promise<Frame[]> {
  const frames: Frame[] = [];
  for await (const batch of reader.walkList(addresses.frames(responseId), context))
    for (const frame of batch.value) pushFrame(frames, frame);
  return frames;
}

async function readCheckpoints(reader: SessionReader, lane: LaneState, context: Context) {
  const checkpoints = new Map<string, ToolOutput>();
  const state = lane.operation?.state;
  const calls = state?.at === "tools" ? state.batch.calls : [];
  for (const call of calls) {
    if (call.status !== "effect_pending") continue;
    const output = await reader.getValue(addresses.toolCheckpoint(call.invocationId), context);
    if (output) checkpoints.set(call.invocationId, holdUpdate(output, calls.length));
  }
  return checkpoints;
}

function oldestNamed({ operation }: LaneState): string | undefined {
  const state = operation?.state;
  if (state?.at === "starting") return operation?.meta.promptEntryIds?.[0];
  if (state?.at === "tools") return state.batch.responseId;
  return state && "handle" in state ? state.sourceId : undefined;
}

/** The entries that a state names are on its branch, so they are checked without another read. */
function checkReferences({ name, operation }: LaneState, transcript: readonly Entry[]): void {
  if (!operation) return;
  const { meta, state } = operation;
  const messageAt = (id: string) => {
    const entry = transcript.findLast((candidate) => candidate.id === id);
    if (entry?.type !== "message") throw HarnessFault.corrupt(name, id, "is not a message of its branch");
    return entry.message;
  };

  if (state.at === "starting") meta.promptEntryIds?.forEach(messageAt);
  if ("handle" in state) {
    const source = messageAt(state.sourceId);
    if (source.role !== "assistant" || source.deferred?.id !== state.handle.id) {
      throw HarnessFault.corrupt(name, state.sourceId, "does not carry the deferred handle");
    }
  }
  if (state.at === "tools") {
    const response = messageAt(state.batch.responseId);
    for (const call of state.batch.calls) {
      const block = response.role === "assistant" ? response.content[call.contentIndex] : undefined;
      if (block?.type !== "toolCall" || block.name !== call.toolName) {
        throw HarnessFault.corrupt(name, state.batch.responseId, `lacks the call to ${call.toolName}`);
      }
      if (call.status === "completed" && messageAt(call.invocationId).role !== "toolResult") {
        throw HarnessFault.corrupt(name, call.invocationId, "is not a tool result");
      }
    }
  }
}
