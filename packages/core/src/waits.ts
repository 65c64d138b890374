// What an operation waits for is read from its stored state, here and nowhere else. Its status, its snapshot and its
// rows in the store's index all come from these functions.
//
// No wake-up can be lost, because none is ever sent. The commit that starts a wait also stores when time will end it.
// The commit that ends one (a decision, a signal, an abort, the end of a child run) also marks the lane as due. So whoever
// reads the index after any crash finds all that can move. A row may be early, and the drive then suspends again.
import { type DeferredHandle, frozen } from "@keelson/session";
import { deadlineOf } from "./limits.ts";
import type { ClassifiedOperation } from "./state/family.ts";
import type { Operation, OperationPhase, RetryWait } from "./state/operation.ts";
import {
  effectiveArguments,
  nextBatchSteps,
  type ToolBatch,
  type ToolCallState,
} from "./state/tool-batch.ts";
import type { PendingApproval, Wait } from "./state/wait.ts";

/** The wait between polls of a deferred response whose provider names none. */
const DEFAULT_POLL_MS = 30_000;
/** The shortest wait that a provider can ask for, so that it cannot make a host spin. */
const MIN_WAIT_MS = 1000;
const NO_WAITS: readonly Wait[] = [];

/** All that an operation waits for, in source order. A wait for a child run is followed by that run's own. */
export function waitsOf(operation: ClassifiedOperation): readonly Wait[] {
  const { state, children } = operation;
  if (state.at !== "tools" || !children || state.control.status === "cancel_requested")
    return ownWaits(operation);
  const waits: Wait[] = [];
  for (const call of state.batch.calls) {
    const { invocationId } = call;
    waits.push(...callWaits(call).filter(({ kind }) => kind !== "child"));
    for (const child of children[invocationId] ?? []) {
      waits.push({ kind: "child", invocationId, lane: child.lane, until: deadlineOf(child) });
      for (const wait of waitsOf(child)) waits.push({ lane: child.lane, ...wait });
    }
  }
  return waits;
}

/** The waits that are stored in an operation's own state. One that was aborted waits for nothing. */
export function ownWaits({ state }: Operation): readonly Wait[] {
  if (state.control.status === "cancel_requested") return NO_WAITS;
  if (state.at === "tools") return state.batch.calls.some(mayWait) ? batchWaits(state.batch) : NO_WAITS;
  if ("notBefore" in state) {
    const { attempt, notBefore: until, giveUpAt, capture, quota } = state;
    if (quota) return [{ kind: "quota", ...quota }];
    return [{ kind: "retry", until, attempt, maxAttempts: capture.retry.maxAttempts, giveUpAt }];
  }
  if ("handle" in state)
    return [{ kind: "deferred", until: state.pollAt ?? 0, handle: state.handle, poll: state.poll }];
  return NO_WAITS;
}

/** What is left of a retry wait. */
export function retryLeftMs(wait: OperationPhase & RetryWait, now: number): number {
  return hasNotBegun(wait, now) ? 0 : Math.max(0, wait.notBefore - now);
}

/**
 * Whether a wait for a retry or a poll began after `now`. The clock has then been set back, and nobody can tell how much
 * has passed. The wait counts as over, since asking early does less harm than asking hours late.
 */
function hasNotBegun(state: OperationPhase, now: number): boolean {
  if ("notBefore" in state) return now < (state.since ?? 0);
  return "handle" in state && nextPollAt(state.handle, now) < (state.pollAt ?? 0);
}

/** Each commit asks several times about a whole batch, and leaves nearly all of its calls as they were. */
function remembered<Key extends object>(waitsIn: (key: Key) => Wait[]): (key: Key) => readonly Wait[] {
  const known = new WeakMap<Key, readonly Wait[]>();
  return (key) => {
    if (!known.has(key)) known.set(key, waitsIn(key));
    return known.get(key) as readonly Wait[];
  };
}

const batchWaits = remembered(({ calls }: ToolBatch) => {
  const waits: Wait[] = [];
  for (const call of calls) for (const wait of callWaits(call)) waits.push(wait);
  return waits;
});

const startedWaits = remembered((call: ToolCallState) => describeWaits(call).map(frozen));

/** What one call waits for, apart from its child's waits. With none, the call can move or has its outcome. */
export function callWaits(call: ToolCallState): readonly Wait[] {
  return mayWait(call) ? startedWaits(call) : NO_WAITS;
}

/** Spares the calls of an ordinary turn their places in those weak maps, which are dear to collect. */
function mayWait(call: ToolCallState): boolean {
  if (call.status === "effect_pending") return call.wait !== undefined || call.suspended === true;
  return call.status === "awaiting_approval" || call.status === "awaiting_result";
}

function describeWaits(call: ToolCallState): Wait[] {
  const { invocationId, toolName } = call;
  if (call.status === "effect_pending") {
    const { wait, waits = [], suspended } = call;
    if (wait) return [{ invocationId, ...wait }];
    if (!suspended || waits.some(({ offer }) => offer)) return [];
    return waits.map(({ kind, name, until }) => ({ kind, invocationId, name, until }) as Wait);
  }
  if (call.status === "awaiting_result" && !call.ended) {
    const { client, expiresAt: until } = call;
    return [{ kind: "external", invocationId, toolName, args: effectiveArguments(call), client, until }];
  }
  if (call.status !== "awaiting_approval" || call.approval) return [];
  const args = effectiveArguments(call);
  return [
    { kind: "approval", invocationId, toolName, args, until: call.expiresAt, editError: call.editError },
  ];
}

/** Whether time has ended any of some waits. */
export function hasPassed(waits: readonly Wait[], now: number): boolean {
  return waits.some(({ until }) => until !== undefined && until <= now);
}

/** The approvals among some waits, as `approvals` lists them. */
export function approvalsAmong(waits: readonly Wait[]): PendingApproval[] {
  return waits
    .filter((wait) => wait.kind === "approval")
    .map(({ invocationId, toolName, args, until, editError }) => ({
      invocationId,
      toolName,
      args,
      expiresAt: until,
      editError,
    }));
}

/**
 * From when an operation can move, its `children` included if it has any: 0 for at once, or undefined if it is not
 * time that it waits for.
 * @param now If given, a retry or a poll is due at once if the clock has been set back to before its wait.
 */
export function dueAt(
  operation: Operation & Pick<ClassifiedOperation, "children">,
  now = Number.POSITIVE_INFINITY,
): number | undefined {
  const { state, children = {} } = operation;
  const waits = ownWaits(operation);
  if (waits.length === 0 || hasNotBegun(state, now)) return 0;
  if (state.at === "tools") {
    // Before all time, so that an expiry counts as a time to wake at.
    const steps = nextBatchSteps(state.batch, state.capture.activeToolNames, Number.NEGATIVE_INFINITY);
    const canRun = steps.run.some((call) => callWaits(call).length === 0);
    if (steps.place || steps.refuse.length > 0 || canRun) return 0;
  }
  return earliest([
    deadlineOf(operation),
    // A run asks its quota again before a long wait is over.
    "notBefore" in state ? state.notBefore : undefined,
    ...waits.map(({ until }) => until),
    ...Object.values(children)
      .flat()
      .map((child) => dueAt(child, now)),
  ]);
}

/** When to poll for a deferred response that was still pending at `now`. */
export function nextPollAt({ pollAfterMs }: DeferredHandle, now: number): number {
  return now + Math.max(Number.isFinite(pollAfterMs) ? Number(pollAfterMs) : DEFAULT_POLL_MS, MIN_WAIT_MS);
}

/** The earliest of some times, if there is one. */
export function earliest(times: Iterable<number | undefined>): number | undefined {
  let first: number | undefined;
  for (const time of times) if (time !== undefined && (first === undefined || time < first)) first = time;
  return first;
}
