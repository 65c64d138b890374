// The one way in which a lane changes: plan, commit, publish, as one job on the session's mutation line.
//
// The line runs one job at a time, so a plan starts from the latest state, and two callers who race are simply
// ordered. Planning touches only drafts, so a plan that throws leaves nothing behind. Memory takes the drafts over
// only after storage has them, in one synchronous step with their events, so a watcher sees the old state and then
// the events, or only the new state. If a commit fails, nobody knows whether it was stored. So the harness stops, and
// the next one starts from whatever storage holds.
import { type CommitPlan, Draft, type HarnessEvent, HarnessFault } from "@keelson/core/internal";
import {
  type Commit,
  type Context,
  Session,
  SessionReadOnly,
  StoreCorrupt,
  type Write,
} from "@keelson/session";
import { currentWaiter } from "../events/callback-scope.ts";
import type { LiveLane, Shared } from "./live-lane.ts";
import { measureCommit } from "./measure-commit.ts";
import { countReportedCost } from "./quota-counters.ts";

/** A draft that is going to be committed. */
export class Transaction extends Draft {
  declare readonly lane: LiveLane;
  readonly callbacks: (() => void)[] = [];

  /** Runs `callback` once the commit has succeeded, before its events are emitted. */
  onCommit(callback: () => void): void {
    this.callbacks.push(callback);
  }
}

/** Applies transitions. It may read, but never performs an effect. If it throws, nothing of it is written. */
export type Planner<T> = (tx: Transaction) => T | Promise<T>;

/** A planner's result, and a promise that says when the direct listeners have heard its events. */
interface Published<T> {
  readonly result: T;
  readonly delivery: Promise<void> | undefined;
}

interface Change {
  readonly context: Context;
  readonly planner: Planner<unknown>;
  resolve(published: Published<unknown>): void;
  reject(error: unknown): void;
}

/** The changes that share one job. */
type Group = Map<LiveLane, Change>;

/** Bounds how long one job holds the line. */
const MAX_GROUP = 128;

/** Each harness's latest job, while it has not started and other lanes may join it. */
const joinable = new WeakMap<Shared, { group: Group; job: Promise<void>; context: Context } | undefined>();

/**
 * Plans on the mutation line, commits, publishes, and waits for the direct listeners.
 * @param sharable The planner depends on its own lane alone, so other lanes' steps can go in the same commit.
 */
export async function commit<T>(
  lane: LiveLane,
  context: Context,
  planner: Planner<T>,
  sharable = false,
): Promise<T> {
  const { shared } = lane;
  if (shared.stopped) throw shared.stopped;
  // A listener's own events queue behind the event that it is handling.
  const fromListener = currentWaiter() === shared.bus;
  const { result, delivery } = await new Promise<Published<T>>((resolve, reject) => {
    const change = { context, planner, resolve, reject } as Change;
    if (sharable && join(lane, change)) return;
    const group: Group = new Map().set(lane, change);
    const job = shared.session.mutate((store) => perform(shared, group, store, context));
    joinable.set(shared, sharable ? { group, job, context } : undefined);
    job.catch((error: unknown) => {
      for (const member of group.values()) member.reject(shared.stopped ?? error);
    });
  });
  if (delivery && !fromListener) await delivery;
  return result;
}

/** A commit for a public call, which resolves only once what it saw or did survives power loss. */
export async function commitDurably<T>(lane: LiveLane, context: Context, planner: Planner<T>): Promise<T> {
  const result = await commit(lane, context, planner);
  await lane.shared.sync(context);
  return result;
}

/** Resolves once the jobs that are on the line now have had their turn. */
export function waitForLine(lane: LiveLane, context: Context): Promise<void> {
  return commit(lane, context, () => {});
}

function join(lane: LiveLane, change: Change): boolean {
  const open = joinable.get(lane.shared);
  // Joining any job but the last would overtake what the application wrote after that one.
  if (!open || !Session.isLastJob(lane.shared.session, open.job)) return false;
  // A commit is traced under one context, so lanes of different traces each make their own.
  if (open.context.telemetryContext !== change.context.telemetryContext) return false;
  if (open.group.has(lane) || open.group.size >= MAX_GROUP) return false;
  open.group.set(lane, change);
  return true;
}

async function perform(shared: Shared, group: Group, store: Commit, context: Context): Promise<void> {
  if (joinable.get(shared)?.group === group) joinable.set(shared, undefined);
  const planned: { readonly change: Change; readonly tx: Transaction; readonly result: unknown }[] = [];
  const writes: Write[] = [];

  for (const [lane, change] of group) {
    if (shared.stopped) throw shared.stopped;
    const plan: CommitPlan = { around: shared, now: shared.clock.now(), writes, events: [], drafts: [] };
    const tx = new Transaction(lane, plan);
    const earlier = writes.length;
    try {
      let result = change.planner(tx);
      if (result instanceof Promise) result = await result;
      for (const draft of plan.drafts) draft.seal();
      planned.push({ change, tx, result });
    } catch (error) {
      writes.length = earlier;
      const corrupt = error instanceof HarnessFault || error instanceof StoreCorrupt;
      change.reject(corrupt ? shared.fault(error, change.context) : error);
    }
  }
  if (shared.stopped) throw shared.stopped;

  try {
    if (writes.length > 0) {
      if (shared.config.quotas.length > 0) {
        await countReportedCost({ shared, context }, writes);
        if (shared.stopped) throw shared.stopped;
      }
      await store(writes, context);
      if (shared.isMeasured) measureCommit(writes, planned);
    }
    for (const { change, tx, result } of planned)
      change.resolve({ result, delivery: publish(tx, change.context) });
  } catch (error) {
    const told = error instanceof SessionReadOnly ? error : shared.fault(error, context);
    for (const { change } of planned) change.reject(told);
  }
}

function publish(tx: Transaction, context: Context): Promise<void> | undefined {
  const { bus } = tx.lane.shared;
  const changes = tx.plan.drafts.map((draft) => {
    const lane = draft.lane as LiveLane;
    // A run shows what the runs that work for it are waiting for, so its progress can change with theirs.
    return { draft, lane, before: lane.state, above: lane.ancestors() };
  });
  for (const { lane, draft } of changes) lane.adopt(draft, context);
  for (const { lane, before, above } of changes) {
    lane.tellDrive(before);
    if (lane.state === before) continue;
    if (above.length === 0) above.push(...lane.ancestors());
    for (const call of above) call.lane.drive?.childMoved(call.invocationId);
  }
  for (const callback of tx.callbacks) callback();

  const events: HarnessEvent[] = [];
  for (const { type, build } of tx.plan.events) if (bus.isHeard(type)) events.push(build());
  const stale = new Set<LiveLane>();
  for (const { lane, before, above } of changes) {
    const told = lane.progress;
    if (!lane.showsTheSame(before)) events.push(...lane.progressEvents());
    const isNews = lane.progress !== told || lane.state.operation?.meta !== before.operation?.meta;
    // A status of `running` hides all but the waits, so with many subagents most commits need no second look.
    for (const call of above) if (isNews || !call.lane.drive) stale.add(call.lane);
  }
  for (const lane of stale) events.push(...lane.progressEvents());
  const delivery = bus.emitBatch(events, context);
  for (const { lane } of changes) lane.waiters.notify(lane.state, delivery);
  return delivery;
}
