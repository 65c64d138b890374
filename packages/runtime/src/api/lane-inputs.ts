import { append, type CommandOptions, enqueue, type Redaction } from "@keelson/core/internal";
import {
  type ApprovalDecision,
  type Attribution,
  BACKGROUND_CONTEXT,
  type Closed,
  type Context,
  checkAttribution,
  checkName,
  checkOptions,
  EntryNotFound,
  InvalidInput,
  isContext,
  type JsonValue,
  type MessageInput,
  type Result,
  toJson,
  toOwnMessage,
  toPromptMessage,
} from "@keelson/session";
import { commitDurably } from "../commit/committer.ts";
import type { LiveLane } from "../commit/live-lane.ts";
import {
  ApprovalConflict,
  ApprovalNotFound,
  CallNotFound,
  LaneBusy,
  LaneMoved,
  MissingIdentities,
  ResolveConflict,
  SendConflict,
  SignalConflict,
} from "../errors.ts";
import { type ApproveOptions, type DecisionOptions, decide } from "./approvals.ts";
import { LaneBase } from "./lane-base.ts";
import { redact } from "./redact.ts";
import { refusing } from "./refusals.ts";
import { resolve } from "./resolve.ts";
import { type ScheduleOptions, type ScheduleReceipt, schedule, unschedule } from "./schedules.ts";
import { type CancelQueuedAnswer, cancelQueued, type SendOptions, type SendReceipt, send } from "./send.ts";
import { type SignalReceipt, signal } from "./signals.ts";

const DECISION_ERRORS = [ApprovalNotFound, ApprovalConflict, InvalidInput] as const;
const RESOLVE_ERRORS = [CallNotFound, ResolveConflict, InvalidInput] as const;

/** What queueing or appending gives: the id that the entry has, or will have. */
export type QueueResult = Result<{ readonly entryId: string }, InvalidInput | Closed>;

/** What `approve` and `deny` give: the decision that stands. */
export type DecisionResult = Result<
  ApprovalDecision,
  InstanceType<(typeof DECISION_ERRORS)[number]> | Closed
>;

/** What `resolve` gives. `duplicate` says that the call had this result already. */
export type ResolveResult = Result<
  { readonly duplicate: boolean },
  InstanceType<(typeof RESOLVE_ERRORS)[number]> | Closed
>;

type FromWhom = [context?: Context] | [from: Attribution | undefined, context?: Context];

/** The part of a lane that takes messages and answers. Each call stores what it was given, and waits for no run. */
export class LaneInputs extends LaneBase {
  readonly #lane: LiveLane;

  /** @internal */
  constructor(lane: LiveLane) {
    super(lane);
    this.#lane = lane;
  }

  /** Starts a run with a message, or queues it if one is open, once for each `id`. It resolves on acceptance. */
  send(
    message: MessageInput,
    options: SendOptions = {},
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<
    Result<SendReceipt, InvalidInput | EntryNotFound | LaneMoved | MissingIdentities | SendConflict | Closed>
  > {
    return refusing(
      this.#lane,
      context,
      [InvalidInput, EntryNotFound, LaneMoved, MissingIdentities, SendConflict],
      () => send(this.#lane, message, options, context),
    );
  }

  /** Queues a message for the run's next checkpoint. */
  steer(message: MessageInput, ...rest: FromWhom): Promise<QueueResult> {
    return this.#enqueue("steer", message, rest);
  }

  /** Queues a message for when the run would finish. */
  followUp(message: MessageInput, ...rest: FromWhom): Promise<QueueResult> {
    return this.#enqueue("followUp", message, rest);
  }

  /** Queues a message to go before the prompt of its actor's next run. */
  nextRun(message: MessageInput, ...rest: FromWhom): Promise<QueueResult> {
    return this.#enqueue("nextRun", message, rest);
  }

  /** Takes a queued message or write back. */
  cancelQueued(
    entryId: string,
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<Result<CancelQueuedAnswer, InvalidInput | Closed>> {
    return refusing(this.#lane, context, [InvalidInput], () =>
      cancelQueued(this.#lane, checkName(entryId, "entryId"), context),
    );
  }

  /** Adds a message to the history without starting a run. During an operation it waits for a safe point. */
  appendMessage(input: MessageInput, context: Context = BACKGROUND_CONTEXT): Promise<QueueResult> {
    return refusing(this.#lane, context, [InvalidInput], () => {
      const message = toOwnMessage(input, this.#lane.shared.clock.now());
      return commitDurably(this.#lane, context, (tx) => ({
        entryId: append(tx, { type: "message", message }),
      }));
    });
  }

  /** As `appendMessage`, for an entry of the application's own. */
  appendCustomEntry(
    customType: string,
    data?: unknown,
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<QueueResult> {
    return refusing(this.#lane, context, [InvalidInput], () => {
      const json = data === undefined ? undefined : (toJson(data, "The entry's data") as JsonValue);
      const body = { type: "custom", customType: checkName(customType, "customType"), data: json } as const;
      return commitDurably(this.#lane, context, (tx) => ({ entryId: append(tx, body) }));
    });
  }

  /** Lets a call that waits for approval run. A live drive picks that up; otherwise `resume` does. */
  approve(
    invocationId: string,
    options: ApproveOptions = {},
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<DecisionResult> {
    return refusing(this.#lane, context, DECISION_ERRORS, () =>
      decide(this.#lane, invocationId, "approved", options, context),
    );
  }

  /** Refuses a call that waits for approval. */
  deny(
    invocationId: string,
    options: DecisionOptions = {},
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<DecisionResult> {
    return refusing(this.#lane, context, DECISION_ERRORS, () =>
      decide(this.#lane, invocationId, "denied", options, context),
    );
  }

  /** Gives a call of an external tool its result: what its `execute` would have returned. The first one stands. */
  resolve(
    invocationId: string,
    result: unknown,
    options: Pick<DecisionOptions, "by"> = {},
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<ResolveResult> {
    return refusing(this.#lane, context, RESOLVE_ERRORS, () =>
      resolve(this.#lane, invocationId, result, options, context),
    );
  }

  /** Ends one `waitFor` of this name on any lane of the session, or is kept for the next, once for each `id`. */
  signal(
    name: string,
    value?: unknown,
    options: CommandOptions<"signal"> = {},
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<Result<SignalReceipt, InvalidInput | SignalConflict | Closed>> {
    return refusing(this.#lane, context, [InvalidInput, SignalConflict], () =>
      signal(this.#lane, name, value, options, context),
    );
  }

  /** Sends this lane a message at each time that `cron` names. It replaces the session's schedule of that name. */
  schedule(
    name: string,
    options: ScheduleOptions,
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<Result<ScheduleReceipt, InvalidInput | Closed>> {
    return refusing(this.#lane, context, [InvalidInput], () => schedule(this.#lane, name, options, context));
  }

  /** Removes the session's schedule of this name, if it has one. */
  unschedule(
    name: string,
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<Result<{ readonly removed: boolean }, InvalidInput | Closed>> {
    return refusing(this.#lane, context, [InvalidInput], () => unschedule(this.#lane, name, context));
  }

  /**
   * Erases the content of an entry of any lane for good, with its copies. The lanes that hold it must be idle. It says
   * which summaries may still paraphrase it.
   */
  redact(
    entryId: string,
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<Result<Redaction, EntryNotFound | LaneBusy | InvalidInput | Closed>> {
    return refusing(this.#lane, context, [EntryNotFound, LaneBusy, InvalidInput], () =>
      redact(this.#lane.shared, checkName(entryId, "entryId"), context),
    );
  }

  #enqueue(
    kind: "steer" | "followUp" | "nextRun",
    input: MessageInput,
    [first = {}, second = BACKGROUND_CONTEXT]: FromWhom,
  ): Promise<QueueResult> {
    const [from, context] = isContext(first) ? [{}, first] : [first, second];
    return refusing(this.#lane, context, [InvalidInput], () => {
      const who = checkAttribution(
        checkOptions<Attribution, keyof Attribution>(from, kind, ["actor", "metadata"]),
      );
      const message = toPromptMessage(input, this.#lane.shared.clock.now());
      return commitDurably(this.#lane, context, (tx) => ({ entryId: enqueue(tx, kind, message, who) }));
    });
  }
}
