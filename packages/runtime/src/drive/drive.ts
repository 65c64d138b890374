// The effect gate. No request, hook or tool starts once an abort has been asked for. `requestAbort` closes the gate at
// once, before its commit, and each effect looks at the gate twice: when its intent is planned, and in the same tick
// in which it would start. An intent that was committed and then stopped is settled as one that did not run. An
// effect that has started is signalled only once the abort is committed, so no crash can forget why it was cut short.

import type {
  ActionInfo,
  Asked,
  BatchEnd,
  ClassifiedOperation,
  DrivePermissions,
  Frame,
  ModelRequest,
  ModelResponse,
  Operation,
  Outcome,
  Pickup,
  RequestIntent,
  SettledOutcome,
  StreamOptions,
  ToolCallState,
} from "@keelson/core/internal";
import { isDelegated, mark, pickupOf } from "@keelson/core/internal";
import { attributionOf, Closed, type Context, frozen, withoutAbortSignal } from "@keelson/session";
import { commit, type Planner } from "../commit/committer.ts";
import type { LaneDriver, LiveLane, Shared } from "../commit/live-lane.ts";
import { Waiters } from "../commit/waiters.ts";
import type { RunRef } from "../config/run-ref.ts";
import { RunAborted } from "../errors.ts";
import type { Tool } from "../tool.ts";
import { Effects } from "./effects.ts";
import { endDrive, type Traced, traceDrive } from "./spans.ts";
import type { Step } from "./step.ts";
import type { Memos } from "./tools/memos.ts";

/** Makes one call to the model port. */
export type PortCall = (
  signal: AbortSignal,
  onFrame: (frame: Frame) => void,
  context: Context,
  callbacks: Pick<ModelRequest, "onPayload" | "onKeepAlive">,
) => Promise<ModelResponse>;

/** A turn's request or poll whose intent is committed. */
export interface IntendedRequest {
  readonly purpose: "turn" | "poll";
  readonly intent: RequestIntent;
  readonly asked: Asked;
  readonly options: StreamOptions;
  readonly call: PortCall;
}

/** The leave of its quotas to send one request. They count it from then on. */
export interface RequestGrant {
  /**
   * Asks for it anew, if the request would by now arrive later than its quotas expect.
   * @throws Interrupted if they have no room for it any more. It is then given back.
   */
  keepFresh(): Promise<void>;
  /** For a request that is not sent. */
  giveBack(): Promise<void>;
  /** The request is on its way. */
  sent(): void;
  /** A part of its answer has come. */
  heard(frame: Frame): void;
  /** Counts what the request came to. */
  settle(response: ModelResponse): Promise<void>;
}

/** A call whose intent is committed, with all that its tool needs. */
export interface IntendedCall {
  readonly call: ToolCallState<"effect_pending">;
  readonly tool: Tool;
  /** The arguments as the tool's schema parsed them. */
  readonly value: unknown;
  readonly toolContext: unknown;
  /** What earlier runs of the call stored. It is undefined on its first run. */
  readonly memos: Memos | undefined;
}

/** What a drive needs done to the drives of other operations. */
export interface OtherDrives {
  /** Called when it has freed its lane's drive slot. */
  released(drive: Drive): void;
  /** Aborts the runs that work for one of its calls, and waits for their ends. */
  stopChildren(drive: Drive, invocationId: string): Promise<void>;
}

/** The drive that advances a lane's operation now. */
export function driveOf(lane: LiveLane): Drive | undefined {
  return lane.drive as Drive | undefined;
}

/** One pass over a lane's operation, up to its end or its next suspension. The lane owns it; callers only observe. */
export class Drive implements LaneDriver {
  readonly lane: LiveLane;
  readonly shared: Shared;
  readonly run: RunRef;
  /** The context of the call that started it, which listeners and hooks are handed. Its signal stops nothing here. */
  readonly context: Context;
  /** Its span, whose context has no caller's signal and goes to requests and tools. */
  readonly span: Traced;
  readonly effects: Effects;
  /** What its callers allow. A caller that joins adds its own. */
  permissions: DrivePermissions;
  /** Set in the commit that frees the lane's drive slot. */
  outcome: SettledOutcome | undefined;
  /** No effect may start. */
  gateClosed = false;
  /** The effects that a commit has promised, and that the drive performs next. */
  request: IntendedRequest | undefined;
  readonly calls: IntendedCall[] = [];
  /** For the next request, until that is sent. */
  grant: RequestGrant | undefined;
  /** The tools that are running, by invocation id. */
  readonly running = new Map<string, Promise<void>>();
  /** The calls that suspended themselves in this pass. */
  readonly suspendedCalls = new Set<string>();
  /** What the `toolContext` function gave for a batch. */
  toolContext: { readonly responseId: string; readonly value: unknown } | undefined;
  /** Set once the batch cannot go on. The operation ends so when the batch's results are placed. */
  batchEnd: BatchEnd | undefined;
  readonly #others: OtherDrives;
  readonly #observers = new Waiters<Outcome>();
  /** Tells the timeline of the time without a drive. It waits for this one's first step, so that it needs no commit. */
  #pickup: Pickup | undefined;
  #reported: SettledOutcome | undefined;
  #parked: { readonly action: ActionInfo; readonly release: () => void }[] = [];
  #wake: (() => void) | undefined;

  constructor(lane: LiveLane, permissions: DrivePermissions, context: Context, others: OtherDrives) {
    this.lane = lane;
    this.shared = lane.shared;
    this.run = { lane: lane.name, runId: this.operation.meta.id, ...attributionOf(this.operation.meta) };
    this.context = context;
    this.span = traceDrive(this.shared.session.id, lane.state, withoutAbortSignal(context));
    this.effects = new Effects(lane, this.span.context);
    this.permissions = { ...permissions, hasRun: (invocationId) => this.suspendedCalls.has(invocationId) };
    this.#others = others;
    this.#pickup = pickupOf(
      lane.classified() as ClassifiedOperation,
      this.shared.clock.now(),
      this.shared.lastSeq,
    );
  }

  get operationId(): string {
    return this.run.runId;
  }

  /** The operation as it stands. It is this drive's own until `outcome` is set. */
  get operation(): Operation {
    return this.lane.state.operation as Operation;
  }

  get cancelled(): boolean {
    return this.operation.state.control.status === "cancel_requested";
  }

  /** Whether an effect may start. */
  get isOpen(): boolean {
    return !this.gateClosed && !this.shared.draining;
  }

  get action(): ActionInfo | undefined {
    return this.#parked[0]?.action;
  }

  /** Hands the grant over to whoever uses it or gives it back. */
  takeGrant(): RequestGrant | undefined {
    const { grant } = this;
    this.grant = undefined;
    return grant;
  }

  /** Commits a step, unless an abort came first, or it promises an effect and none may start. */
  take({ name, intends, plan }: Step): Promise<void> {
    return this.settle(name, (tx) => (tx.cancelled || (intends && !this.isOpen) ? undefined : plan(tx)));
  }

  /** Commits a transition that records what happened, abort or not. */
  async settle<T>(name: string, planner: Planner<T>): Promise<T> {
    if (this.shared.config.manual) await this.park({ kind: "transition", at: this.operation.state.at, name });
    // A subagent's step also changes the lanes above it, and a call that ends may pass a signal to any lane.
    const { state } = this.operation;
    const mayHoldSignal = state.at === "tools" && state.batch.calls.some((call) => "waits" in call);
    const sharable = !isDelegated(this.lane.state) && !mayHoldSignal;
    return commit(this.lane, this.context, this.#pickup ? this.#withPickup(planner) : planner, sharable);
  }

  #withPickup<T>(planner: Planner<T>): Planner<T> {
    return (tx) => {
      if (this.#pickup && !this.outcome) mark(tx, this.#pickup);
      this.#pickup = undefined;
      return planner(tx);
    };
  }

  /** In manual mode, waits until this step is released. */
  park(action: ActionInfo): Promise<void> | undefined {
    if (!this.shared.config.manual || this.gateClosed) return undefined;
    return new Promise((release) => {
      this.#parked.push({ action: frozen(action), release });
      if (this.#parked.length > 1) return;
      const delivery = this.#announce();
      this.#observers.notify(this.#actionRequired(action), delivery);
      this.lane.waiters.notify(this.lane.state, delivery);
    });
  }

  /** Lets the oldest parked step go. */
  releaseAction(): void {
    const parked = this.#parked.shift();
    void this.#announce();
    parked?.release();
  }

  /** Waits for `wake`, or until the time `until`. */
  async sleep(until: number | undefined): Promise<void> {
    let cancel: (() => void) | undefined;
    await new Promise<void>((resolve) => {
      this.#wake = resolve;
      if (until !== undefined) cancel = this.effects.setTimer(resolve, until - this.shared.clock.now());
    });
    cancel?.();
  }

  wake(): void {
    this.#wake?.();
  }

  childMoved(invocationId: string): void {
    if (!this.running.has(invocationId)) this.wake();
  }

  /** No run outlives the call that it works for. */
  stopChildren(invocationId: string): Promise<void> {
    return this.#others.stopChildren(this, invocationId);
  }

  abort(): void {
    const { abortGraceMs } = this.operation.meta.settings.limits;
    this.#unblock();
    // A signal's listeners are application code, which must not run in the middle of a publication.
    queueMicrotask(() => this.outcome ?? this.effects.stop(new RunAborted(), abortGraceMs));
  }

  /** Nothing more is written, so the operation stays as a crash would leave it. */
  close(error: Error): void {
    this.#observers.fail(error);
    endDrive(this.span, undefined);
    this.#unblock();
    this.effects.stop(error instanceof Closed ? error : new Closed(error.message, { cause: error }));
  }

  /** Frees the lane's drive slot, within the commit that ends or suspends the operation. */
  release(outcome: SettledOutcome | undefined): void {
    this.outcome = outcome;
    this.lane.drive = undefined;
    this.effects.cancelTimers();
    endDrive(this.span, outcome);
    this.#others.released(this);
    if (this.lane.state.operation && !this.lane.drive) this.shared.restingLanes.note(this.lane);
  }

  /** Tells the observers how the pass ended. */
  report(outcome: SettledOutcome): void {
    this.#reported = outcome;
    this.#observers.notify(outcome);
  }

  /** Tells the observers that the pass failed. */
  fail(error: unknown): void {
    this.#observers.fail(error);
  }

  /** Waits for the pass to end or park. The context's signal ends only this wait. */
  observe(context: Context): Promise<Outcome> {
    const now = this.#reported ?? (this.action && this.#actionRequired(this.action));
    return now ? Promise.resolve(now) : this.#observers.wait(context);
  }

  #unblock(): void {
    this.gateClosed = true;
    for (const { release } of this.#parked.splice(0)) release();
    this.wake();
  }

  #announce(): Promise<void> | undefined {
    return this.shared.bus.emitBatch(this.lane.progressEvents(), this.context);
  }

  #actionRequired(action: ActionInfo): Outcome {
    return frozen({
      operation: this.operation.meta.kind,
      runId: this.operationId,
      kind: "action_required",
      action,
    });
  }
}
