import type { ActionInfo, Model, Operation, Outcome, RequestIntent, SettledOutcome } from "@keelson/core";
import { Closed, type Context, frozen, withoutAbortSignal } from "@keelson/session";
import type { Config } from "../config/config.ts";
import type { RunRef } from "../config/options.ts";
import { RunAborted } from "../errors.ts";
import type { Hub } from "../hub.ts";
import type { LaneKernel } from "../lane/kernel.ts";
import type { Transaction } from "../lane/transaction.ts";
import { Waiters } from "../lane/waiters.ts";
import { Effects } from "./effects.ts";
import { endDrive, type Traced, traceDrive } from "./spans.ts";
import { RestingCalls } from "./tools/resting-calls.ts";

/** What callers allow a drive to do. A caller that joins adds its own. */
export interface Grants {
  /** Whether to sleep through a retry wait: never, if it is within `retry.maxDelayMs`, or always. */
  readonly retryWait: "never" | "short" | "always";
  readonly pollDeferred: boolean;
}

/** One pass over a lane's operation, up to its end or its next suspension. The lane owns it; callers only observe. */
export class Drive {
  readonly lane: LaneKernel;
  readonly hub: Hub;
  readonly run: RunRef;
  /** The context of the call that started it, which listeners and hooks are handed. Its signal stops nothing here. */
  readonly context: Context;
  /** Its span, whose context has no caller's signal and goes to requests and tools. */
  readonly span: Traced;
  readonly effects: Effects;
  grants: Grants;
  /** Set in the commit that frees the lane's drive slot. */
  outcome: SettledOutcome | undefined;
  /** No effect may start. It closes when an abort is asked for, before that is committed. */
  gateClosed = false;
  /** A request whose intent went into the commit before it, with the registries as that commit saw them. */
  intended: { readonly intent: RequestIntent; readonly model: Model; readonly config: Config } | undefined;
  readonly resting = new RestingCalls();
  readonly #onRelease: (drive: Drive) => void;
  readonly #observers = new Waiters<Outcome>();
  #reported: SettledOutcome | undefined;
  #parked: { readonly action: ActionInfo; readonly release: () => void }[] = [];
  #wake: (() => void) | undefined;

  constructor(lane: LaneKernel, grants: Grants, context: Context, onRelease: (drive: Drive) => void) {
    this.lane = lane;
    this.hub = lane.hub;
    this.run = { lane: lane.name, runId: this.operation.meta.id };
    this.context = context;
    this.span = traceDrive(this.hub.session.id, lane.state, withoutAbortSignal(context));
    this.effects = new Effects(lane, this.span.context);
    this.grants = grants;
    this.#onRelease = onRelease;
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

  /** The step that a manual drive is parked before. */
  get action(): ActionInfo | undefined {
    return this.#parked[0]?.action;
  }

  /** An ordinary transition. If an abort came first it is not planned, and the result is undefined. */
  advance<T>(name: string, planner: (tx: Transaction) => T | Promise<T>): Promise<T | undefined> {
    return this.settle(name, (tx) => (tx.cancelled ? undefined : planner(tx)));
  }

  /** A transition that promises an effect. It is not planned once no effect may start. */
  intend<T>(name: string, planner: (tx: Transaction) => T): Promise<T | undefined> {
    return this.advance(name, (tx) => (this.gateClosed || this.hub.draining ? undefined : planner(tx)));
  }

  /** A transition that records what happened, abort or not. */
  async settle<T>(name: string, planner: (tx: Transaction) => T | Promise<T>): Promise<T> {
    if (this.hub.config.manual) await this.park({ kind: "transition", at: this.operation.state.at, name });
    // A subagent's step also changes the runs above it.
    return this.lane.command(this.context, planner, !this.operation.meta.parent);
  }

  /** In manual mode, waits until this step is released. */
  park(action: ActionInfo): Promise<void> | undefined {
    if (!this.hub.config.manual || this.gateClosed) return undefined;
    return new Promise((release) => {
      this.#parked.push({ action: frozen(action), release });
      if (this.#parked.length === 1) this.#observers.notify(this.#actionRequired(action), this.#announce());
    });
  }

  /** Lets the oldest parked step go. */
  releaseAction(): void {
    const parked = this.#parked.shift();
    void this.#announce();
    parked?.release();
  }

  /** Waits for `wake`, or until the time `until`. */
  async sleep(until: number): Promise<void> {
    let cancel: (() => void) | undefined;
    await new Promise<void>((resolve) => {
      this.#wake = resolve;
      if (Number.isFinite(until)) cancel = this.effects.setTimer(resolve, until - this.hub.clock.now());
    });
    cancel?.();
  }

  wake(): void {
    this.#wake?.();
  }

  /** Has a call that suspended itself run again, because what it waited for has moved. */
  wakeCall(invocationId: string): void {
    this.resting.wake(invocationId);
    this.wake();
  }

  closeGate(): void {
    this.gateClosed = true;
  }

  /** Called once `cancel_requested` is committed. */
  abort(): void {
    const { abortGraceMs } = this.operation.meta.settings.limits;
    this.#unblock();
    // A signal's listeners are application code, which must not run in the middle of a publication.
    queueMicrotask(() => this.outcome ?? this.effects.stop(new RunAborted(), abortGraceMs));
  }

  /** The harness closed or faulted. Nothing more is written, so the operation stays as a crash would leave it. */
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
    this.#onRelease(this);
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
  observe(context: Context, wants?: (outcome: Outcome) => boolean): Promise<Outcome> {
    const now = this.#reported ?? (this.action && this.#actionRequired(this.action));
    return now && (wants?.(now) ?? true) ? Promise.resolve(now) : this.#observers.wait(context, wants);
  }

  #unblock(): void {
    this.gateClosed = true;
    for (const { release } of this.#parked.splice(0)) release();
    this.wake();
  }

  #announce(): Promise<void> | undefined {
    return this.hub.bus.emitBatch(this.lane.progressEvents(), this.context);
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
