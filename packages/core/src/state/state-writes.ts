import {
  figuresOf,
  type LaneHead,
  laneHead,
  lanePins,
  type ValueAddress,
  type Write,
  write,
} from "@keelson/session";
import { dueAt, earliest, ownWaits } from "../waits.ts";
import { addresses, type StoredState, type StoredTally } from "./addresses.ts";
import type { LaneState } from "./lane-state.ts";
import type { Operation, OperationMeta, OperationState, Tally } from "./operation.ts";
import { writeLastRunFailed, writeOpenOperation, writeOpenRun, writeOpenStretch } from "./run-index.ts";
import type { Capture } from "./settings.ts";
import { timersDueAt } from "./timers.ts";
import type { ToolCallState } from "./tool-batch.ts";
import { isTimed, upcomingWaitRow } from "./upcoming.ts";
import { isQuestion, questionId, type Wait } from "./wait.ts";

/**
 * The writes that turn one stored lane state into the next. Every commit derives them here, so memory and
 * storage cannot drift apart, and only what changed is written.
 * @param before Undefined for a lane that is being created.
 */
export function stateWrites(before: LaneState | undefined, after: LaneState): Write[] {
  const writes: Write[] = [];
  const operationId = after.operation?.meta.id;
  const sameOperation = before?.operation?.meta.id === operationId;

  const sameHead =
    before?.tipId === after.tipId &&
    sameOperation &&
    before.lastResult === after.lastResult &&
    before.inbox.length === after.inbox.length &&
    before.timerTally === after.timerTally &&
    !before.budgets === !after.budgets &&
    before.rerunId === after.rerunId &&
    before.pins === after.pins &&
    tallyInHead(before) === tallyInHead(after);
  if (!sameHead || before.unindexed) writes.push(write.set(laneHead(after.name), headOf(after)));
  if (before?.pins !== after.pins) writes.push(write.set(lanePins(after.name), after.pins));
  if (before?.background !== after.background)
    writes.push(setOrDelete(addresses.background(after.name), after.background));
  if (before?.budgets !== after.budgets)
    writes.push(setOrDelete(addresses.budgets(after.name), after.budgets));
  if (before?.inbox !== after.inbox) writeInbox(writes, before, after);

  if (before?.operation && !sameOperation) deleteOperation(writes, after.name, before.operation);
  if (after.operation && after.operation !== before?.operation) {
    writeOperation(writes, after.name, sameOperation ? before?.operation?.state : undefined, after.operation);
  }
  // A turn that waits for nothing leaves its run as the index has it.
  const goesOn = sameOperation && isAtWork(before) && isAtWork(after);
  if (!goesOn) {
    writeIndex(writes, before, after);
    writeOpenRun(writes, before, after);
    writeOpenOperation(writes, before, after);
    writeLastRunFailed(writes, before, after);
  }
  writeOpenStretch(writes, before, after);
  writeTimersDue(writes, before, after);
  return writes;
}

function setOrDelete<T>(address: ValueAddress<T>, value: T | undefined): Write {
  return value === undefined ? write.delete(address) : write.set(address, value);
}

function headOf(lane: LaneState): LaneHead {
  const { tipId, operation, lastResult, inbox, timerTally, budgets, rerunId, pins } = lane;
  const tally = tallyInHead(lane);
  return {
    tipId,
    operationId: operation?.meta.id,
    tally: tally && ({ ...tally, usage: figuresOf(tally) } satisfies StoredTally),
    lastOperationId: lastResult?.runId,
    queued: inbox.length,
    timers: timerTally,
    // Each background subagent has a budget.
    background: budgets && true,
    rerunId,
    pinned: Object.keys(pins).length > 0 || undefined,
  };
}

function isAtWork(lane: LaneState | undefined): boolean {
  return lane?.operation?.state.control.status === "running" && !lane.unindexed && waitsOn(lane).length === 0;
}

function writeIndex(writes: Write[], before: LaneState | undefined, after: LaneState): void {
  const sameOperation = before?.operation?.meta.id === after.operation?.meta.id && !before?.unindexed;
  if (sameOperation && before?.operation === after.operation) return;
  const indexed = before?.unindexed ? undefined : before;
  let [was, is] = [waitsOn(indexed), waitsOn(after)];
  if (sameOperation) [was, is] = withoutSharedEnds(was, is);
  const rows = indexRows(after, is);
  const stored = indexed ? indexRows(indexed, was) : [];
  const stale = before?.unindexed ? [{ address: addresses.laneDue(0, after.name) }] : stored;
  const keys = new Set(rows.map(({ address }) => address.key));
  const versions = new Map(stored.map(({ address, until }) => [address.key, until]));
  for (const { address } of stale) if (!keys.has(address.key)) writes.push(write.delete(address));
  for (const { address, value, until } of rows) {
    if (!versions.has(address.key) || versions.get(address.key) !== until)
      writes.push(write.set(address, value));
  }
}

function waitsOn(lane: LaneState | undefined): readonly Wait[] {
  return lane?.operation ? ownWaits(lane.operation) : [];
}

/** A call that has not changed has the very same waits. So answering one call of a large batch builds only its rows. */
function withoutSharedEnds(was: readonly Wait[], is: readonly Wait[]): [Wait[], Wait[]] {
  const shorter = Math.min(was.length, is.length);
  let [head, tail] = [0, 0];
  while (head < shorter && was[head] === is[head]) head++;
  while (head + tail < shorter && was.at(-1 - tail) === is.at(-1 - tail)) tail++;
  return [was.slice(head, was.length - tail), is.slice(head, is.length - tail)];
}

interface IndexEntry {
  readonly address: ValueAddress<unknown>;
  readonly value: unknown;
  /** All that can change under one key. */
  readonly until?: number;
}

/** The rows of these among a lane's waits, and the row that says when it is due. */
function indexRows({ name: lane, operation }: LaneState, waits: readonly Wait[]): IndexEntry[] {
  if (!operation) return [];
  const runId = operation.meta.id;
  // A call's waits of one kind share a row, which has the earliest of their ends.
  const byKey = new Map<string, IndexEntry>();
  for (const wait of waits) {
    const address = addresses.wait(wait.kind, "invocationId" in wait ? wait.invocationId : runId);
    const until = earliest([wait.until, byKey.get(address.key)?.until]);
    byKey.set(address.key, { address, value: { lane, runId, until }, until });
    const end = isTimed(wait) && upcomingWaitRow(wait);
    if (end) byKey.set(end.key, { address: end, value: { lane } });
  }
  const rows = [...byKey.values()];
  // Only a change is written, so the row of a question that has been told does not come back.
  for (const wait of waits.filter(isQuestion))
    rows.push({ address: addresses.untold(questionId(wait)), value: 0 });
  const at = dueAt(operation);
  if (at !== undefined) rows.push({ address: addresses.laneDue(at, lane), value: at });
  return rows;
}

/** One mark and one row stand for all of a lane's timers. The timers themselves are written as they are set. */
function writeTimersDue(writes: Write[], before: LaneState | undefined, after: LaneState): void {
  const was = timersDueAt(before);
  const at = timersDueAt(after);
  if (was === at) return;
  if (was !== undefined) writes.push(write.delete(addresses.timersDue(was, after.name)));
  if (at === undefined) writes.push(write.delete(addresses.timersMark(after.name)));
  else
    writes.push(
      write.set(addresses.timersMark(after.name), at),
      write.set(addresses.timersDue(at, after.name), at),
    );
}

/** Each item is a value of its own, and their `seq` is their order, so a long queue is never rewritten. */
function writeInbox(writes: Write[], before: LaneState | undefined, after: LaneState): void {
  let kept = 0;
  for (const item of before?.inbox ?? []) {
    if (after.inbox[kept] === item) kept++;
    else writes.push(write.delete(addresses.inboxItem(after.name, item.entryId)));
  }
  for (const item of after.inbox.slice(kept)) {
    writes.push(write.set(addresses.inboxItem(after.name, item.entryId), item));
  }
}

/**
 * A write costs a row, so the parts of an operation share values where they can: its tally is in the lane's head, its first
 * capture in its `meta`, and a batch's first call in its state. One that began in format 1 has each apart until it ends.
 */
function isPacked(meta: OperationMeta): boolean {
  return meta.capture !== undefined;
}

function tallyInHead({ operation }: LaneState): Tally | undefined {
  return operation && isPacked(operation.meta) ? operation.state.tally : undefined;
}

function writeOperation(
  writes: Write[],
  lane: string,
  old: OperationState | undefined,
  { meta, state }: Operation,
) {
  const packed = isPacked(meta);
  if (!old)
    writes.push(write.set(addresses.pending(lane), meta.id), write.set(addresses.meta(meta.id), meta));
  if ((old ?? meta).capture !== state.capture)
    writes.push(setOrDelete(addresses.capture(meta.id), ownCapture(meta, state)));
  if (!packed && old?.tally !== state.tally) writes.push(write.set(addresses.tally(meta.id), state.tally));

  const sameBatch =
    old?.at === "tools" && state.at === "tools" && old.batch.responseId === state.batch.responseId;
  const hasMoved = (call: ToolCallState | undefined, index: number) =>
    !sameBatch || old.batch.calls[index] !== call;
  if (!sameBatch || old.control !== state.control || (packed && hasMoved(state.batch.calls[0], 0)))
    writes.push(write.set(addresses.state(meta.id), strip(state, packed)));
  if (old && !sameBatch) deleteCalls(writes, meta, old);
  if (state.at !== "tools") return;
  const { calls, responseId } = state.batch;
  for (let index = packed ? 1 : 0; index < calls.length; index++) {
    const call = calls[index] as ToolCallState;
    if (hasMoved(call, index)) writes.push(write.set(addresses.call(responseId, index), call));
  }
}

function ownCapture(meta: OperationMeta, { capture }: OperationState): Capture | undefined {
  return capture === meta.capture ? undefined : capture;
}

function strip(state: OperationState, packed: boolean): StoredState {
  if (state.at === "tools") {
    const { at, control, turn, batch } = state;
    const { responseId, sequential, calls } = batch;
    const firstCall = packed ? calls[0] : undefined;
    return { at, control, turn, responseId, sequential, callCount: calls.length, firstCall };
  }
  const { capture: _capture, tally: _tally, ...stored } = state;
  return stored;
}

function deleteOperation(writes: Write[], lane: string, { meta, state }: Operation): void {
  writes.push(
    write.delete(addresses.pending(lane)),
    write.delete(addresses.meta(meta.id)),
    write.delete(addresses.state(meta.id)),
  );
  if (ownCapture(meta, state)) writes.push(write.delete(addresses.capture(meta.id)));
  if (!isPacked(meta)) writes.push(write.delete(addresses.tally(meta.id)));
  deleteCalls(writes, meta, state);
}

function deleteCalls(writes: Write[], meta: OperationMeta, state: OperationState): void {
  if (state.at !== "tools") return;
  for (let index = isPacked(meta) ? 1 : 0; index < state.batch.calls.length; index++)
    writes.push(write.delete(addresses.call(state.batch.responseId, index)));
}
