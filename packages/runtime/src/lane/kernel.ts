import { isDeepStrictEqual } from "node:util";
import {
  type Frame,
  type HarnessEvent,
  type LaneEventBody,
  type LaneState,
  type LaneView,
  type OperationProgress,
  stateWrites,
  type ToolOutput,
} from "@keelson/core/internal";
import { type Context, type Entry, frozen } from "@keelson/session";
import type { Drive } from "../drive/drive.ts";
import { currentWaiter } from "../events/callback-scope.ts";
import type { Hub } from "../hub.ts";
import type { CompiledSchema } from "../input/schema.ts";
import type { Planner } from "./committer.ts";
import { currentProgress } from "./observe.ts";
import { laneEvent, type Transaction } from "./transaction.ts";
import { Waiters } from "./waiters.ts";

/** Owns one lane's state, which only a command changes. */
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
  /** The output schema that an operation was last driven with here. It can check more than what is stored. */
  output: { readonly operationId: string; readonly schema: CompiledSchema } | undefined;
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

  /** Plans on the mutation line, commits, publishes, and waits for the direct listeners. */
  async command<T>(context: Context, planner: Planner<T>, sharable = false): Promise<T> {
    const { hub } = this;
    if (hub.stopped) throw hub.stopped;
    // A listener's own events queue behind the event that it is handling.
    const fromListener = currentWaiter() === hub.bus;
    const { result, delivery } = await hub.committer.run(this, context, planner, sharable);
    if (delivery && !fromListener) await delivery;
    return result;
  }

  /** A command for a public call, which resolves only once what it saw or did survives power loss. */
  async durably<T>(context: Context, planner: Planner<T>): Promise<T> {
    const result = await this.command(context, planner);
    await this.hub.sync(context);
    return result;
  }

  /** Emits an event that no commit goes with. */
  emit(event: LaneEventBody, context: Context): Promise<void> | undefined {
    const { bus } = this.hub;
    return bus.isHeard ? bus.emitBatch([laneEvent(this.state, event)], context) : undefined;
  }

  /** Progress also follows the drive, the registries and the time. This gives the event for a change in it. */
  progressEvents(): HarnessEvent[] {
    if (this.hub.stopped) return [];
    const progress = currentProgress(this, this.state);
    if (progress === this.progress || isDeepStrictEqual(progress, this.progress)) return [];
    this.progress = progress;
    return progress
      ? [{ type: "operation_update", ...progress, lane: this.name, runId: this.state.operation?.meta.id }]
      : [];
  }

  stop(error: Error): void {
    this.drive?.close(error);
    this.waiters.fail(error);
  }

  /** Freezes a planned draft, and adds the writes that store its state. */
  seal(draft: Transaction): void {
    if (draft.state === this.state) return;
    draft.state = frozen(draft.state);
    for (const change of stateWrites(this.#stored ? this.state : undefined, draft.state)) draft.write(change);
  }

  /** Takes over a draft that was committed. */
  adopt({ state, branch, placed, announced }: Transaction, context: Context): void {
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
