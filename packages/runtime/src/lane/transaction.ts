import {
  type HarnessEvent,
  type InboxItem,
  type LaneEventBody,
  type LaneState,
  type Operation,
  type OperationPhase,
  type OperationProgress,
  type OperationScope,
  type OperationState,
  viewInbox,
} from "@keelson/core/internal";
import {
  type Entry,
  type EntryBody,
  frozen,
  type NewEntry,
  newEntryId,
  type Write,
  write,
} from "@keelson/session";
import type { Emitted } from "../events/bus.ts";
import type { LaneKernel } from "./kernel.ts";

/** What the drafts of one commit share. */
export interface CommitPlan {
  readonly now: number;
  /** The whole commit's, which other lanes' plans may share. */
  readonly writes: Write[];
  readonly events: Emitted[];
  readonly drafts: Transaction[];
  /** Run once the commit has succeeded, before its events are emitted. */
  readonly callbacks: (() => void)[];
}

/** A private draft of one lane's next state, with its writes and events. Nothing shows until it is committed. */
export class Transaction {
  readonly lane: LaneKernel;
  readonly plan: CommitPlan;
  state: LaneState;
  /** Replaces the lane's transcript, if the tip moved to another branch. */
  branch: Entry[] | undefined;
  /** The entries that were put on the tip. */
  readonly placed: Entry[] = [];
  /** What this commit's events say of the operation's progress, if one starts or ends. */
  announced: OperationProgress | null | undefined;

  constructor(lane: LaneKernel, plan: CommitPlan) {
    this.lane = lane;
    this.plan = plan;
    this.state = lane.state;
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

  /** The draft of another lane within the same commit. */
  on(lane: LaneKernel): Transaction {
    return this.plan.drafts.find((draft) => draft.lane === lane) ?? new Transaction(lane, this.plan);
  }

  /** Adds a write, and returns the `seq` that it will take. */
  write(change: Write): number {
    const sealed = "value" in change ? { ...change, value: frozen(change.value) } : change;
    return this.lane.hub.session.lastSeq + this.plan.writes.push(sealed);
  }

  /** A function is for an event that is dear to build, and is called only if someone listens. */
  emit(event: LaneEventBody | (() => LaneEventBody)): void {
    const { state } = this;
    this.plan.events.push(() => laneEvent(state, typeof event === "function" ? event() : event));
  }

  onCommit(callback: () => void): void {
    this.plan.callbacks.push(callback);
  }

  change(changes: Partial<LaneState>): void {
    this.state = { ...this.state, ...changes };
  }

  /** Moves the operation to another state. */
  enter(phase: OperationPhase, changes?: Partial<OperationScope>): void {
    const { meta, state } = this.operation;
    const { control, capture, tally, turn } = state;
    this.change({ operation: { meta, state: { ...phase, control, capture, tally, turn, ...changes } } });
  }

  /** Changes what every state carries, and stays in this one. */
  amend(changes: Partial<OperationScope>): void {
    const { meta, state } = this.operation;
    this.change({ operation: { meta, state: { ...state, ...changes } } });
  }

  setInbox(inbox: readonly InboxItem[]): void {
    this.change({ inbox: Object.freeze(inbox) });
    this.emit(() => ({ type: "queue_update", ...viewInbox(inbox) }));
  }

  /** Moves the tip to the end of `transcript`. */
  moveTip(transcript: Entry[]): void {
    this.branch = transcript;
    this.change({ tipId: transcript.at(-1)?.id ?? null });
  }

  /**
   * Puts an entry on the tip.
   * @param streamed Its `message_start` was emitted when it began to stream.
   */
  place(body: EntryBody, id = newEntryId(this.now), streamed = false): Entry {
    const unnumbered: NewEntry = frozen({ id, parentId: this.state.tipId, timestamp: this.now, ...body });
    const entry: Entry = Object.freeze({ ...unnumbered, seq: this.write(write.entry(unnumbered)) });
    this.placed.push(entry);
    this.change({ tipId: id });
    if (entry.type === "message") {
      if (!streamed) this.emit({ type: "message_start", message: entry.message });
      this.emit({ type: "message_end", message: entry.message });
    }
    this.emit({ type: "entry_added", entry });
    return entry;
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
