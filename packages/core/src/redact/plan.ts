// A redaction is the one exception to write-once. This reads a session, and works out the records that are to take the
// place of an entry and of every copy that the runtime has made of it. It writes nothing.
//
// Why nothing else breaks: no record is added, removed or moved. Each keeps its id and its `seq`, so every link and
// every order stays true, and every id stays used. Why no copy is made afterwards: only an open operation makes one,
// from its lane's memory. So each lane that the plan `touches` must be idle, and is read anew.
// Why a repeat is harmless: it follows the same links, and finds no record left to change.
import {
  type Context,
  EntryNotFound,
  frozen,
  InvalidInput,
  type Replacement,
  type Session,
} from "@keelson/session";
import type { EntryProjectors } from "../context/entry-messages.ts";
import { BACKGROUND_TOOLS } from "../context/reports.ts";
import { addresses } from "../state/addresses.ts";
import type { LaneState } from "../state/lane-state.ts";
import type { Operation } from "../state/operation.ts";
import { EntryRedactor } from "./entries.ts";
import type { Node } from "./outline.ts";
import { andAfter } from "./reach.ts";
import { sameJson } from "./same-json.ts";
import { readScope, type Scope } from "./scope.ts";
import { EVERY_INBOX, editValues, wasDrained } from "./values.ts";

/** What a redaction did. */
export interface Redaction {
  /** The entries whose content is gone: the one that was named, then those that held a subagent's task or answer too. */
  readonly entryIds: readonly string[];
  /** The compactions and branch summaries that came after these, and so may still paraphrase them. Oldest first. */
  readonly summaries: readonly string[];
}

/** A redaction that is ready to be stored. */
export interface RedactionPlan {
  readonly redaction: Redaction;
  readonly records: readonly Replacement[];
  /** Whether a lane holds, or may come to hold, something that is erased. */
  touches(lane: LaneState): boolean;
}

/**
 * Reads every entry twice. Call it on the mutation line.
 * @param entryId Of an entry, of a signal, of a message that an abort drained, or of a sent one that was cancelled.
 * @throws EntryNotFound, or InvalidInput for a message that is still queued.
 */
export async function planRedaction(
  session: Session,
  entryId: string,
  projectors: EntryProjectors,
  now: number,
  context: Context,
): Promise<RedactionPlan> {
  if (!(await session.getEntry(entryId, context))) await requireWithdrawn(session, entryId, context);
  const scope = await readScope(session, entryId, context);
  const { outline } = scope;
  const records: Replacement[] = [];
  const changed: Node[] = [];
  const blank = new Set<string>();
  const redactor = new EntryRedactor(session, scope, projectors, now);
  for await (const stored of session.walkEntries(context)) {
    const { seq, ...before } = stored;
    const entry = await redactor.redact(stored, context);
    if (entry.redactedAt !== undefined) blank.add(entry.id);
    if (sameJson(before, entry)) continue;
    records.push(frozen({ type: "entry", seq, entry }));
    changed.push(outline.nodes.get(entry.id) as Node);
  }
  for await (const { seq, details, ...row } of session.walkUsage({}, context)) {
    if (details !== undefined && scope.attemptIds.has(row.runId ?? ""))
      records.push(frozen({ type: "usage", seq, row }));
  }
  const changedValues = new Set<string>();
  const nameOf = ({ namespace, key }: { namespace: string; key: string }) => `${namespace}/${key}`;
  for await (const { before, ...after } of editValues(session, scope, redactor, context)) {
    if (sameJson(before, after.value)) continue;
    records.push(frozen({ type: "set", ...after }));
    changedValues.add(nameOf(after));
  }

  const stale = new Set([...andAfter(changed, outline, false)].map(({ id }) => id));
  const touches = ({ name, tipId, lastResult, inbox, operation }: LaneState) => {
    const held = inbox.map((item) => nameOf(addresses.inboxItem(name, item.entryId)));
    if (lastResult) held.push(nameOf(addresses.result(lastResult.runId)));
    return (
      [tipId, lastResult?.tipId, targetOf(operation)].some((id) => stale.has(id ?? "")) ||
      held.some((address) => changedValues.has(address)) ||
      (operation !== null && records.length > 0 && mayCopy(operation, scope))
    );
  };
  const summaries = [...andAfter(scope.entries, outline, true)]
    .filter(({ id, isSummary }) => isSummary && !blank.has(id))
    .map(({ id }) => id);
  return { redaction: frozen({ entryIds: [...scope.erasedIds], summaries }), records, touches };
}

/** The entry that a navigation leads to, whose branch it reads. */
function targetOf(operation: Operation | null): string | null | undefined {
  const state = operation?.state;
  const goal = state && "task" in state ? state.task.goal : state;
  return goal && "targetId" in goal ? goal.targetId : undefined;
}

/** Whether an operation has its own copy of something that is erased, apart from its lane's history. */
function mayCopy({ meta, state }: Operation, scope: Scope): boolean {
  if (scope.ownsMetadata && scope.isMetadata(meta.metadata)) return true;
  if (state.control.status === "cancel_requested" && wasDrained(state.control.drained, scope.entryId))
    return true;
  // A call that has been offered a signal may have it among its memos.
  if (scope.isSignal && state.at === "tools") return true;
  // A call holds its subagent's task and answer until its result is placed.
  const answered = new Set([...scope.answered].map(({ id }) => id));
  return (state.at === "tools" ? state.batch.calls : []).some(
    ({ invocationId: id, toolName }) =>
      scope.calls.has(id) || answered.has(id) || (answered.size > 0 && toolName === BACKGROUND_TOOLS.wait),
  );
}

/** @throws Unless a signal, or a message that never became an entry, has left something behind. */
async function requireWithdrawn(session: Session, entryId: string, context: Context): Promise<void> {
  if (await session.getValue(addresses.signalId(entryId), context)) return;
  const queued = new InvalidInput(
    `Message ${JSON.stringify(entryId)} is still queued. Take it back with cancelQueued, or wait for its run, and then redact it.`,
  );
  for await (const { value } of session.walkValues(EVERY_INBOX, context))
    if (value.entryId === entryId) throw queued;
  for await (const { value } of session.walkValues(addresses.send(""), context)) {
    if (value.entryId === entryId && value.delayed) throw queued;
    if (value.entryId === entryId) return;
  }
  for await (const { value } of session.walkValues(addresses.result(""), context))
    if (wasDrained(value.drained, entryId)) return;
  throw new EntryNotFound(entryId);
}
