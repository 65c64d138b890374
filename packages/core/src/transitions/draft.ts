// A transition is a function that changes a draft. The draft starts from a lane's state, and ends up holding its next
// state, with the entries, writes and events that go with it. A transition performs no effect: the time, the ids and
// the settings are handed to it, and beyond its draft it only fills the lane's cache of projected messages. So the
// runtime can apply several to one draft and commit them together, or drop a draft whose transition threw.

import {
  type Entry,
  type EntryBody,
  frozen,
  type ModelIdentity,
  type NewEntry,
  type Write,
  write,
} from "@keelson/session";
import type { Registry } from "../classify.ts";
import type { EntryProjectors } from "../context/entry-messages.ts";
import type { ProjectionCache, ProviderContext } from "../context/provider-context.ts";
import type { Frame } from "../frames.ts";
import { holdCall, holdEntry, type Weight, weigh } from "../left-out.ts";
import type { Model } from "../models.ts";
import type { HarnessEvent, LaneEventBody } from "../observe/events.ts";
import {
  ancestorsOf,
  type ClassifiedOperation,
  type ConfiguredLane,
  childrenOf,
  classified,
} from "../state/family.ts";
import type { LaneState } from "../state/lane-state.ts";
import type { Operation, OperationPhase, OperationScope, OperationState } from "../state/operation.ts";
import type { Capture, OperationSettings } from "../state/settings.ts";
import { stateWrites } from "../state/state-writes.ts";
import type { ToolCallState } from "../state/tool-batch.ts";

/** What the process that plans a transition has configured for a lane. */
export interface LaneSettings {
  /** What an operation that began now would keep for its whole life. */
  readonly operation: OperationSettings;
  /** What a turn that began now would keep through its retries. */
  readonly capture: Capture;
  /** The models that take an attempt which the captured one cannot, in order. */
  readonly fallback: readonly ModelIdentity[];
  readonly projectors: EntryProjectors;
  /** The estimate of the active tools, and of the system prompt unless a function gives that. */
  readonly preambleTokens: number;
  /** Results wait in the outbox until they are acknowledged. */
  readonly outbox: boolean;
  /**
   * Set under a host. That bounds the crashes of a session itself, so an orphan spends no attempt and no replay. A
   * `stand-in` lacks the session's agent, so it begins no run.
   */
  readonly hosting?: "agent" | "stand-in" | undefined;
  /** The model port can poll a deferred response. */
  readonly canPoll: boolean;
  /** The tools that make a batch run one call at a time. */
  readonly sequentialTools: ReadonlySet<string>;
}

/** A lane as it stands before a transition. */
export interface LaneInput extends ConfiguredLane {
  readonly settings: LaneSettings;
  /** The entries from the newest compaction to the tip. */
  readonly transcript: readonly Entry[];
  readonly weight: Weight;
  /** The frames of the response in flight that are on display. */
  readonly frames: readonly Frame[];
  readonly projection: ProjectionCache;
  /** Its first commit is still to create it. */
  readonly isUnstored?: boolean;
}

/** All that a transition may know or draw on beyond its own lane. */
export interface Surroundings extends Registry {
  readonly lanes: ReadonlyMap<string, LaneInput>;
  /** The lanes whose open run is a subagent's. */
  readonly delegated: Iterable<LaneInput>;
  /** The `seq` of the session's last committed write. */
  readonly lastSeq: number;
  findModel(identity: ModelIdentity): Model | undefined;
  newEntryId(timestamp: number): string;
  newOperationId(): string;
  /** From 0 up to 1. */
  random(): number;
}

/** An event that is built only if someone is there to hear it. */
export interface DraftedEvent {
  readonly type: LaneEventBody["type"];
  readonly build: () => HarnessEvent;
}

/** What the drafts of one commit share. */
export interface CommitPlan {
  readonly around: Surroundings;
  readonly now: number;
  /** The whole commit's, which other plans may share. */
  readonly writes: Write[];
  readonly events: DraftedEvent[];
  readonly drafts: Draft[];
}

/** One lane's next state in the making. Nothing of it shows until it is committed. */
export class Draft {
  readonly lane: LaneInput;
  readonly plan: CommitPlan;
  state: LaneState;
  /** Replaces the lane's transcript, if the tip moved to another branch. */
  branch: Entry[] | undefined;
  /** The entries that were put on the tip, as memory holds them. */
  readonly placed: Entry[] = [];
  /** Of the transcript, with these. */
  weight: Weight;

  constructor(lane: LaneInput, plan: CommitPlan) {
    this.lane = lane;
    this.plan = plan;
    this.state = lane.state;
    this.weight = lane.weight;
    plan.drafts.push(this);
  }

  get now(): number {
    return this.plan.now;
  }

  /** The open operation, for callers that know there is one. */
  get operation(): Operation {
    return this.state.operation as Operation;
  }

  /** Its state, for callers that know which: only the lane's drive moves it from one to another. */
  at<At extends OperationPhase["at"]>(): OperationState<At> {
    return this.operation.state as OperationState<At>;
  }

  get cancelled(): boolean {
    return this.operation.state.control.status === "cancel_requested";
  }

  /** The open operation, in the shape that the classifier takes. */
  classified(): ClassifiedOperation {
    const lane = { state: this.state, configuration: this.lane.configuration };
    return classified(lane, this.plan.around.delegated) as ClassifiedOperation;
  }

  /** The entries from the newest compaction to the tip. This copies them. */
  transcript(): Entry[] {
    const entries = [...(this.branch ?? this.lane.transcript), ...this.placed];
    return entries.slice(Math.max(entries.findLastIndex(isCompaction), 0));
  }

  /** The entry with this id, if it is on the way to the tip and still in memory. */
  findEntry(id: string | undefined): Entry | undefined {
    const named = (entry: Entry) => entry.id === id;
    return this.placed.find(named) ?? (this.branch ?? this.lane.transcript).findLast(named);
  }

  /**
   * The transcript as `model` is to see it.
   * @throws Whatever an entry projector throws.
   */
  contextFor(model: Model): ProviderContext {
    const { projection, settings, transcript } = this.lane;
    return this.branch || this.placed.some(isCompaction)
      ? projection.project(this.transcript(), [], model, settings.projectors)
      : projection.project(transcript, this.placed, model, settings.projectors);
  }

  /** The draft of another lane within the same commit. */
  on(lane: LaneInput): Draft {
    return this.plan.drafts.find((draft) => draft.lane === lane) ?? new Draft(lane, this.plan);
  }

  /** As `on`, for a lane that is sure to be in memory: one with an open operation or a background subagent. */
  onLane(name: string): Draft {
    return this.on(this.plan.around.lanes.get(name) as LaneInput);
  }

  /** The calls that wait for this lane's run, nearest first, each with its lane's draft. */
  ancestors(): { readonly lane: Draft; readonly invocationId: string }[] {
    return ancestorsOf<Draft>(this, (name) => {
      const lane = this.plan.around.lanes.get(name);
      return lane && this.on(lane);
    });
  }

  /** The drafts of the lanes whose runs work for this lane's calls. */
  children(): Draft[] {
    return childrenOf(this.state.name, this.plan.around.delegated).map((lane) => this.on(lane));
  }

  /** The drafts of this lane's background subagents. */
  backgroundRuns(): Draft[] {
    return this.state.background?.map(({ lane }) => this.onLane(lane)) ?? [];
  }

  /** A new id for an entry or a usage row. */
  newId(timestamp = this.now): string {
    return this.plan.around.newEntryId(timestamp);
  }

  /** Adds a write, and returns the `seq` that it will take. */
  write(change: Write): number {
    const sealed = "value" in change ? { ...change, value: frozen(change.value) } : change;
    return this.plan.around.lastSeq + this.plan.writes.push(sealed);
  }

  emit(event: LaneEventBody): void {
    this.emitLazily(event.type, () => event);
  }

  /** For an event that is dear to build. */
  emitLazily(type: LaneEventBody["type"], build: () => LaneEventBody): void {
    const { state } = this;
    this.plan.events.push({ type, build: () => laneEvent(state, build()) });
  }

  change(changes: Partial<LaneState>): void {
    this.state = { ...this.state, ...changes };
  }

  /** Moves the operation to another state. */
  enter(phase: OperationPhase, changes?: Partial<OperationScope>): void {
    const { meta, state } = this.operation;
    const { control, capture, tally, turn } = state;
    // V8 is several times slower at adding fields after a spread than before one.
    this.change({ operation: { meta, state: { control, capture, tally, turn, ...phase, ...changes } } });
  }

  /** Changes what every state carries, and stays in this one. */
  amend(changes: Partial<OperationScope>): void {
    const { meta, state } = this.operation;
    this.change({ operation: { meta, state: { ...state, ...changes } } });
  }

  /** Moves the tip to the end of `transcript`. */
  moveTip(transcript: Entry[]): void {
    this.branch = transcript;
    this.weight = weigh(transcript, this.lane.settings.projectors);
    this.change({ tipId: transcript.at(-1)?.id ?? null });
  }

  /**
   * Puts an entry on the tip.
   * @param streamed Its `message_start` was emitted when it began to stream.
   */
  place(body: EntryBody, id = this.newId(), streamed = false): Entry {
    const unnumbered: NewEntry = frozen({ id, parentId: this.state.tipId, timestamp: this.now, ...body });
    const whole: Entry = Object.freeze({ ...unnumbered, seq: this.write(write.entry(unnumbered)) });
    const { entry, weight } = holdEntry(whole, this.weight, this.lane.settings.projectors);
    this.weight = weight;
    this.placed.push(entry);
    this.change({ tipId: id });
    if (entry.type === "message") {
      if (!streamed) this.emit({ type: "message_start", message: entry.message });
      this.emit({ type: "message_end", message: entry.message });
    }
    this.emit({ type: "entry_added", entry });
    return entry;
  }

  /** After the last transition: freezes the state, and adds the writes that store it. */
  seal(): void {
    const { state: before, isUnstored } = this.lane;
    if (this.state === before) return;
    this.state = frozen(before.unindexed ? { ...this.state, unindexed: undefined } : this.state);
    for (const change of stateWrites(isUnstored ? undefined : before, this.state)) this.write(change);
    this.#holdCalls();
  }

  /** Results that wait for an earlier call have their writes now. They are not written again, so memory can cut them. */
  #holdCalls(): void {
    const state = this.state.operation?.state;
    if (state?.at !== "tools") return;
    const was = this.lane.state.operation?.state;
    const before = was?.at === "tools" ? was.batch.calls : [];
    let { calls } = state.batch;
    for (let index = 0; index < calls.length; index++) {
      const call = calls[index] as ToolCallState;
      const held =
        call.status !== "outcome_ready" || call === before[index] ? call : holdCall(call, calls.length);
      if (held !== call) calls = calls.with(index, held);
    }
    if (calls === state.batch.calls) return;
    this.enter({ at: "tools", batch: { ...state.batch, calls } });
    this.state = frozen(this.state);
  }
}

/** An event as listeners get it: frozen, and naming its lane and operation. */
export function laneEvent({ name, operation }: LaneState, body: LaneEventBody): HarnessEvent {
  const runId = operation?.meta.id;
  // There is one of these for each delta, so they skip the general copy.
  if (body.type === "message_update" && runId !== undefined) {
    return Object.freeze({ type: body.type, frame: Object.freeze({ ...body.frame }), lane: name, runId });
  }
  return frozen({ ...body, lane: name, runId });
}

function isCompaction(entry: Entry): boolean {
  return entry.type === "compaction";
}
