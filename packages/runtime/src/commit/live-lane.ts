import { createHash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import {
  type ActionInfo,
  ancestorsOf,
  type ClassifiedOperation,
  classified,
  Draft,
  type Frame,
  findCall,
  type HarnessEvent,
  isDelegated,
  JUST_BEGUN,
  type LaneConfiguration,
  type LaneEventBody,
  type LaneInput,
  type LaneSettings,
  type LaneState,
  type LaneView,
  laneEvent,
  type OperationProgress,
  type OperationResult,
  operationProgress,
  operationStatus,
  ProjectionCache,
  readLaneTranscript,
  type ToolOutput,
  timersDueAt,
  type Weight,
  weigh,
} from "@keelson/core/internal";
import { type Context, type Entry, frozen } from "@keelson/session";
import type { Agent } from "../config/agents.ts";
import { type ResolvedLane, resolveLane } from "../config/lane-settings.ts";
import type { CompiledSchema } from "../input/schema.ts";
import type { SharedState } from "./shared-state.ts";
import { Waiters } from "./waiters.ts";

/** What the lanes of one harness share. */
export type Shared = SharedState<LiveLane>;

/** What a lane tells the drive that advances its operation. */
export interface LaneDriver {
  readonly operationId: string;
  /** The step that a manual drive is parked before. */
  readonly action: ActionInfo | undefined;
  /** Something that it may be waiting for has changed. */
  wake(): void;
  /** A run that works for this call has committed something. */
  childMoved(invocationId: string): void;
  /** An abort has been committed. */
  abort(): void;
  /** The operation has ended. */
  release(result: OperationResult): void;
  /** The harness closed or faulted. */
  close(error: Error): void;
}

/** One lane in memory. Its state is what was last committed, and only `adopt` and `reload` replace it. */
export class LiveLane implements LaneView, LaneInput {
  readonly shared: Shared;
  state: LaneState;
  isUnstored: boolean;
  /** Grows in place. A compaction or a move of the tip starts a new array. */
  transcript: Entry[];
  weight: Weight;
  /** Its transcript is in the store, and must be read before it is driven or watched. */
  isShelved = false;
  /** How many watches can take a snapshot of it at any moment. */
  watchCount = 0;
  frames: Frame[];
  readonly toolUpdates: Map<string, ToolOutput>;
  projection = new ProjectionCache();
  /** The one drive that may advance the operation. */
  drive: LaneDriver | undefined;
  /** The progress that events have told of so far. */
  progress: OperationProgress | null = null;
  /** The operation that was accepted here and has not been driven yet. */
  undriven: string | undefined;
  /** What `before_drive` last threw here, with which the drive's callers were rejected. */
  refusal: { readonly error: unknown } | undefined;
  /** The output schema that an operation was last driven with here. It can check more than what is stored. */
  output: { readonly operationId: string; readonly schema: CompiledSchema } | undefined;
  /** The states whose step, when it last needed the application's code, only asked it for values and had them at once. */
  readonly instantSteps = new Set<string>();
  /** Callers that wait for the lane to reach some state. */
  readonly waiters = new Waiters<LaneState>();
  #resolved: ResolvedLane | undefined;
  #providerKey: { readonly salt: string | undefined; readonly key: string } | undefined;

  /** @param isUnstored True for a lane that its first commit will create. */
  constructor(shared: Shared, view: LaneView, isUnstored = false) {
    this.shared = shared;
    this.state = frozen(view.state);
    this.transcript = [...view.transcript];
    this.weight = weigh(view.transcript, shared.config.projectors);
    this.frames = [...view.frames];
    this.toolUpdates = new Map(view.toolUpdates);
    this.isUnstored = isUnstored;
    if (isDelegated(this.state)) shared.delegated.add(this);
  }

  get name(): string {
    return this.state.name;
  }

  /** The agent that it follows. It is undefined while the tool that brings its profile is not registered. */
  get agent(): Agent | undefined {
    return this.shared.config.agents.get(this.state.pins.profile);
  }

  get configuration(): LaneConfiguration {
    return this.#resolve().configuration;
  }

  get settings(): LaneSettings {
    return this.#resolve();
  }

  /**
   * What providers know its conversation by. A session's id may name a person, and a provider could test a guess against
   * a plain hash of it. So it is hashed with the random id of the first entry that the model is shown.
   */
  get providerKey(): string {
    const salt = this.transcript[0]?.id;
    if (!this.#providerKey || this.#providerKey.salt !== salt) {
      const hash = createHash("sha256").update(`${salt} ${this.shared.session.id}`);
      this.#providerKey = { salt, key: hash.digest("hex").slice(0, 32) };
    }
    return this.#providerKey.key;
  }

  /** The open operation, in the shape that the classifier takes. */
  classified(): ClassifiedOperation | undefined {
    return classified(this, this.shared.delegated);
  }

  /** The calls that wait for its run, nearest first, each with its lane. */
  ancestors(): { readonly lane: LiveLane; readonly invocationId: string }[] {
    return ancestorsOf<LiveLane>(this, (name) => this.shared.lanes.get(name));
  }

  /** The lane as it stands, for reading as a transition does. It is never committed. */
  draft(): Draft {
    const { shared } = this;
    return new Draft(this, { around: shared, now: shared.clock.now(), writes: [], events: [], drafts: [] });
  }

  /** Emits an event that no commit goes with. */
  emit(event: LaneEventBody, context: Context): Promise<void> | undefined {
    const { bus } = this.shared;
    return bus.isHeard(event.type) ? bus.emitBatch([laneEvent(this.state, event)], context) : undefined;
  }

  /** The progress of its operation, as this process sees it now. */
  currentProgress(): OperationProgress | null {
    const { shared, drive } = this;
    const operation = this.classified();
    if (!operation) return null;
    const driven = drive?.operationId === operation.meta.id;
    return operationProgress(
      operation,
      operationStatus(operation, shared, shared.clock.now(), driven),
      drive?.action,
    );
  }

  /** Whether a batch that is being driven has changed in nothing but its spend, as it does at each turn of a subagent. */
  showsTheSame(before: LaneState): boolean {
    const was = before.operation?.state;
    const is = this.state.operation?.state;
    const isRunning = this.drive !== undefined && this.progress?.status === "running";
    return (
      isRunning &&
      was?.at === "tools" &&
      is?.at === "tools" &&
      was.batch === is.batch &&
      was.control === is.control
    );
  }

  /** Progress also follows the drive, the registries and the time. This gives the event for a change in it. */
  progressEvents(): HarnessEvent[] {
    if (this.shared.stopped) return [];
    const progress = this.currentProgress();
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

  /**
   * Lets go of the transcript of an open operation, unless that is being driven or watched. This is safe because only
   * a drive adds to such a transcript or makes a request of it. Other commits need no more than a batch's response.
   */
  shelve(): void {
    if (this.drive || this.watchCount > 0) return;
    const state = this.state.operation?.state;
    this.transcript = this.transcript.filter(
      ({ id }) => state?.at === "tools" && id === state.batch.responseId,
    );
    this.projection = new ProjectionCache();
    this.isShelved = true;
  }

  /** Reads a shelved transcript back. Call it on the line, so that lanes with a common history share it. */
  async unshelve(context: Context): Promise<void> {
    if (!this.isShelved) return;
    const { shared, state } = this;
    this.transcript = await readLaneTranscript(shared.session, state, shared.entryMemory(), context);
    this.isShelved = false;
  }

  /** Takes over an idle lane as it was read after a redaction. */
  reload({ state, transcript }: LaneView, context: Context): void {
    const { config, restingLanes, bus } = this.shared;
    this.state = state;
    this.transcript = [...transcript];
    this.weight = weigh(transcript, config.projectors);
    this.projection = new ProjectionCache();
    restingLanes.note(this);
    bus.resync(this.name, context);
  }

  /** Takes over a draft that was committed. */
  adopt({ state, branch, placed, weight }: Draft, context: Context): void {
    const { state: before, shared } = this;
    if (state === before) return;
    this.state = state;
    if (state.operation?.meta.id !== before.operation?.meta.id) {
      this.undriven = state.operation?.meta.id;
      // The events that start and end an operation tell its progress too.
      this.progress = state.operation && JUST_BEGUN;
    }
    if (isDelegated(state)) shared.delegated.add(this);
    else shared.delegated.delete(this);
    const timerAt = timersDueAt(state);
    if (timerAt === undefined) shared.timersDue.delete(this.name);
    else shared.timersDue.set(this.name, timerAt);
    if (branch) {
      this.transcript = branch;
      if (!this.isUnstored) shared.bus.resync(this.name, context);
    }
    this.isUnstored = false;
    for (const entry of placed) {
      if (entry.type === "compaction") this.transcript = [];
      this.transcript.push(entry);
    }
    this.weight = weight;
    // An idle lane would otherwise keep the old history until its next run.
    if (branch || placed.some(({ type }) => type === "compaction")) this.projection = new ProjectionCache();
    if (!state.operation) shared.restingLanes.note(this);
    else if (!before.operation) shared.restingLanes.keep(this);
    if (this.frames.length > 0 && responseInFlight(state) !== responseInFlight(before)) this.frames = [];
    for (const invocationId of this.toolUpdates.keys())
      if (findCall(state, invocationId)?.status !== "effect_pending") this.toolUpdates.delete(invocationId);
  }

  /** Tells the drive what a commit means for it, once every lane of that commit has its new state. */
  tellDrive(before: LaneState): void {
    const { drive, state } = this;
    if (!drive || state === before) return;
    const was = before.operation?.state;
    const is = state.operation?.state;
    if (state.lastResult && state.lastResult !== before.lastResult) drive.release(state.lastResult);
    else if (is?.control !== was?.control) drive.abort();
    else if (
      (is?.at === "tools" && is.batch !== (was?.at === "tools" && was.batch)) ||
      is?.capture !== was?.capture
    )
      drive.wake();
  }

  #resolve(): ResolvedLane {
    const { config } = this.shared;
    const { pins } = this.state;
    if (this.#resolved?.config !== config || this.#resolved.pins !== pins)
      this.#resolved = resolveLane(config, pins);
    return this.#resolved;
  }
}

function responseInFlight({ operation }: LaneState): string | undefined {
  return operation && "request" in operation.state ? operation.state.request.responseId : undefined;
}
