import { isDeepStrictEqual } from "node:util";
import {
  type Frame,
  type HarnessEvent,
  HarnessFault,
  type LaneEventBody,
  type LaneState,
  type LaneView,
  type OperationProgress,
  stateWrites,
  type ToolOutput,
} from "@keelson/core";
import { type Context, type Entry, frozen, SessionReadOnly, StoreCorrupt } from "@keelson/session";
import type { Drive } from "../drive/drive.ts";
import { currentWaiter } from "../events/callback-scope.ts";
import type { Hub } from "../hub.ts";
import { ancestorsOf } from "./family.ts";
import { currentProgress } from "./observe.ts";
import { type CommitPlan, Transaction } from "./transaction.ts";
import { Waiters } from "./waiters.ts";

/** Owns one lane's state, and changes it in one way only: plan, commit, publish. */
export class LaneKernel implements LaneView {
  readonly hub: Hub;
  state: LaneState;
  /** Grows in place. A compaction or a move of the tip starts a new array. */
  transcript: Entry[];
  frames: Frame[];
  readonly toolUpdates: Map<string, ToolOutput>;
  /** The one drive that may advance the operation. */
  drive: Drive | undefined;
  /** The progress that events have told of so far. */
  progress: OperationProgress | null = null;
  /** The operation that was accepted here and has not been driven yet. */
  undriven: string | undefined;
  /** Callers that wait for the lane to reach some state. */
  readonly waiters = new Waiters<LaneState>();
  #stored: boolean;

  /** @param stored False for a lane that its first commit will create. */
  constructor(hub: Hub, view: LaneView, stored: boolean) {
    this.hub = hub;
    this.state = frozen(view.state);
    this.transcript = [...view.transcript];
    this.frames = [...view.frames];
    this.toolUpdates = new Map(view.toolUpdates);
    this.#stored = stored;
    if (this.state.operation?.meta.parent) hub.delegated.add(this);
  }

  get name(): string {
    return this.state.name;
  }

  /**
   * Runs `planner` on the mutation line, commits what it drafted, and waits for the direct listeners.
   * A planner may read, but never performs an effect. If it throws, nothing is written.
   */
  async command<T>(context: Context, planner: (tx: Transaction) => T | Promise<T>): Promise<T> {
    const { hub } = this;
    // A listener's own events queue behind the event that it is handling.
    const fromListener = currentWaiter() === hub.bus;
    let delivery: Promise<void> | undefined;
    if (hub.stopped) throw hub.stopped;
    const result = await hub.session.mutate(async (commit) => {
      if (hub.stopped) throw hub.stopped;
      const plan: CommitPlan = { now: hub.clock.now(), writes: [], events: [], drafts: [], callbacks: [] };
      let planned: T | Promise<T>;
      try {
        planned = planner(new Transaction(this, plan));
        if (planned instanceof Promise) planned = await planned;
      } catch (error) {
        throw error instanceof HarnessFault || error instanceof StoreCorrupt
          ? hub.fault(error, context)
          : error;
      }
      if (hub.stopped) throw hub.stopped;

      for (const draft of plan.drafts) draft.lane.#addStateWrites(draft);
      if (plan.writes.length > 0) {
        try {
          await commit(plan.writes.map(frozen), context);
        } catch (error) {
          throw error instanceof SessionReadOnly ? error : hub.fault(error, context);
        }
      }

      try {
        delivery = this.#publishAll(plan, context);
      } catch (error) {
        throw hub.fault(error, context);
      }
      return planned;
    });
    if (delivery && !fromListener) await delivery;
    return result;
  }

  /** A command for a public call, which resolves only once what it saw or did survives power loss. */
  async durably<T>(context: Context, planner: (tx: Transaction) => T | Promise<T>): Promise<T> {
    const result = await this.command(context, planner);
    await this.hub.sync(context);
    return result;
  }

  /** Emits an event that no commit goes with. */
  emit(event: LaneEventBody, context: Context): Promise<void> | undefined {
    return this.hub.bus.emitBatch(
      [{ ...event, lane: this.name, runId: this.state.operation?.meta.id }],
      context,
    );
  }

  /** Progress also follows the drive, the registries and the time. This gives the event for a change in it. */
  progressEvents(): HarnessEvent[] {
    if (this.hub.stopped) return [];
    const progress = currentProgress(this, this.state);
    if (isDeepStrictEqual(progress, this.progress)) return [];
    this.progress = progress;
    return progress
      ? [{ type: "operation_update", ...progress, lane: this.name, runId: this.state.operation?.meta.id }]
      : [];
  }

  stop(error: Error): void {
    this.drive?.close(error);
    this.waiters.fail(error);
  }

  /** Nothing here awaits, so a watcher sees the old state and then the events, or only the new state. */
  #publishAll({ drafts, callbacks, events }: CommitPlan, context: Context): Promise<void> | undefined {
    // A run shows what the runs that work for it are waiting for.
    const above = this.hub.delegated.size > 0 ? drafts.flatMap(({ lane }) => ancestorsOf(lane)) : [];
    for (const draft of drafts) draft.lane.#publish(draft, context);
    for (const callback of callbacks) callback();
    for (const { lane } of [...drafts, ...above]) events.push(...lane.progressEvents());
    const delivery = this.hub.bus.emitBatch(events, context);
    for (const { lane } of drafts) lane.waiters.notify(lane.state, delivery);
    return delivery;
  }

  #addStateWrites(draft: Transaction): void {
    if (draft.state === this.state) return;
    draft.state = frozen(draft.state);
    for (const change of stateWrites(this.#stored ? this.state : undefined, draft.state)) draft.write(change);
  }

  #publish({ state, branch, placed, announced }: Transaction, context: Context): void {
    if (state === this.state) return;
    const existed = this.#stored;
    this.state = state;
    this.#stored = true;
    if (announced !== undefined) this.progress = announced;
    if (state.operation?.meta.parent) this.hub.delegated.add(this);
    else this.hub.delegated.delete(this);
    if (branch) {
      this.transcript = branch;
      if (existed) this.hub.bus.resync(this.name, context);
    }
    for (const entry of placed) {
      if (entry.type === "compaction") this.transcript = [];
      this.transcript.push(entry);
    }
  }
}
