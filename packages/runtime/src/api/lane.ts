import {
  type ActionInfo,
  type Admission,
  append,
  type CompactionOperationOutcome,
  charge,
  type DriveOutcome,
  enqueue,
  type Model,
  type NavigationOperationOutcome,
  type OperationResult,
  type Outcome,
  RESUME,
  type ResumeOutcome,
  type RunOperationOutcome,
  readResult,
  type SettledResumeOutcome,
} from "@keelson/core/internal";
import {
  type ApprovalDecision,
  BACKGROUND_CONTEXT,
  type BranchQuery,
  type Closed,
  type Context,
  checkName,
  checkOptions,
  checkUsage,
  type Entry,
  EntryNotFound,
  type ImageContent,
  InvalidInput,
  type JsonValue,
  type MessageInput,
  type ModelIdentity,
  type PartialUsage,
  type Result,
  type Session,
  type ThinkingLevel,
  toJson,
  toOwnMessage,
  toPromptMessage,
} from "@keelson/session";
import { commitDurably, waitForLine } from "../commit/committer.ts";
import type { LiveLane } from "../commit/live-lane.ts";
import { toolNames } from "../config/agents.ts";
import { merge, thinkingLevel } from "../config/policies.ts";
import { type AbortRequest, driveOperation, executeAction, requestAbort } from "../drive/claim.ts";
import { typedOutcome } from "../drive/output.ts";
import {
  ApprovalConflict,
  ApprovalNotFound,
  LaneBusy,
  MissingIdentities,
  NothingToAbort,
  NothingToCompact,
  NothingToResume,
  OperationConflict,
  OperationMismatch,
  SendConflict,
  UnknownSkill,
  UnknownTemplate,
} from "../errors.ts";
import type { Watch } from "../events/watcher.ts";
import { compileSchema, type Infer, type Schema } from "../input/schema.ts";
import { accept } from "./accept.ts";
import { type DecisionOptions, decide } from "./approvals.ts";
import { checkDriveOptions, type DriveOptions } from "./drive-options.ts";
import { type LaneInfo, laneInfo, watchLane } from "./observe.ts";
import { pin, pinModel } from "./pins.ts";
import { refuseDeadlock, refusing } from "./refusals.ts";
import type {
  CompactOptions,
  NavigateOptions,
  OperationRequest,
  PromptRequest,
  RunOptions,
} from "./request.ts";
import { type CancelQueuedAnswer, cancelQueued, type SendOptions, type SendReceipt, send } from "./send.ts";

const ADMISSION_ERRORS = [
  LaneBusy,
  MissingIdentities,
  OperationConflict,
  InvalidInput,
  EntryNotFound,
  UnknownSkill,
  UnknownTemplate,
  NothingToCompact,
] as const;
const DECISION_ERRORS = [ApprovalNotFound, ApprovalConflict, InvalidInput] as const;

/** Why an operation was not accepted. `Closed` can also mean that it was, and stays open for the next process. */
export type AdmissionError = InstanceType<(typeof ADMISSION_ERRORS)[number]> | Closed;

/** What starting a run gives. */
export type RunResult<Output = JsonValue> = Result<RunOperationOutcome<Output>, AdmissionError>;

/** What `compact` gives. */
export type CompactionResult = Result<CompactionOperationOutcome, AdmissionError>;

/** What `navigateTree` gives. */
export type NavigationResult = Result<NavigationOperationOutcome, AdmissionError>;

/**
 * What going on with an operation gives. The methods take `Stopped` from where their outcome is put, so a variable
 * that holds a prompt's outcome can hold that run's later ones too.
 */
export type ResumeResult<Stopped = ResumeOutcome> = Result<Stopped, NothingToResume | Closed>;

/** What queueing or appending gives: the id that the entry has, or will have. */
export type QueueResult = Result<{ readonly entryId: string }, InvalidInput | Closed>;

/** What `approve` and `deny` give: the decision that stands. */
export type DecisionResult = Result<
  ApprovalDecision,
  InstanceType<(typeof DECISION_ERRORS)[number]> | Closed
>;

/** One line of work in a session: a tip, settings, an inbox and at most one operation. */
export class AgentLane {
  readonly #lane: LiveLane;

  /** @internal Lanes come from `harness.lane`. */
  constructor(lane: LiveLane) {
    this.#lane = lane;
  }

  get name(): string {
    return this.#lane.name;
  }

  /** The session, for the application's own values and lists. */
  get session(): Session {
    return this.#lane.shared.session;
  }

  /** Runs a prompt. With an `operationId` it is safe to repeat: it starts the run, resumes it, or gives its result. */
  prompt<const S extends Schema>(
    request: PromptRequest & { readonly output: S },
    context?: Context,
  ): Promise<RunResult<Infer<S>>>;
  prompt(text: string, images?: readonly ImageContent[], context?: Context): Promise<RunResult>;
  prompt(
    input: PromptRequest | Exclude<MessageInput, string> | readonly MessageInput[],
    context?: Context,
  ): Promise<RunResult>;
  prompt(
    input: PromptRequest | PromptRequest["prompt"],
    second?: readonly ImageContent[] | Context,
    context?: Context,
  ): Promise<RunResult<unknown>> {
    if (typeof input === "string") {
      return this.#run(
        "prompt",
        { kind: "prompt", prompt: input, images: second as ImageContent[] },
        context,
      );
    }
    const request =
      typeof input === "object" && input !== null && "prompt" in input ? input : { prompt: input };
    return this.#run("prompt", { ...request, kind: "prompt" }, (second as Context | undefined) ?? context);
  }

  /** Runs the model on the history as it stands: to retry a failed run, or with `at` to regenerate an answer. */
  continue(options: RunOptions = {}, context?: Context): Promise<RunResult> {
    return this.#run("continue", merge(options, { kind: "continue" }), context);
  }

  /** Runs one of the harness's skills. */
  skill(name: string, instructions?: string, context?: Context): Promise<RunResult> {
    return this.#run("skill", { kind: "skill", name, instructions }, context);
  }

  /** Runs one of the harness's prompt templates. */
  promptFromTemplate(name: string, args?: readonly string[], context?: Context): Promise<RunResult> {
    return this.#run("promptFromTemplate", { kind: "template", name, args }, context);
  }

  /** Replaces older history with a summary, in what the model sees. No entry is deleted. */
  compact(options: CompactOptions = {}, context?: Context): Promise<CompactionResult> {
    return this.#run("compact", merge(options, { kind: "compaction" }), context);
  }

  /** Moves the tip to an entry, or with null to the root. */
  navigateTree(
    targetId: string | null,
    options: NavigateOptions = {},
    context?: Context,
  ): Promise<NavigationResult> {
    return this.#run("navigateTree", merge(options, { kind: "navigation", targetId }), context);
  }

  /** Starts a run with a message, or queues it if one is open, once for each `id`. It resolves on acceptance. */
  send(
    message: MessageInput,
    options: SendOptions = {},
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<Result<SendReceipt, InvalidInput | MissingIdentities | SendConflict | Closed>> {
    return refusing(this.#lane, context, [InvalidInput, MissingIdentities, SendConflict], () =>
      send(this.#lane, message, options, context),
    );
  }

  /** Goes on with the open operation, or joins the drive that has it. */
  resume<Stopped extends Outcome = ResumeOutcome>(
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<ResumeResult<Stopped>> {
    return refusing(this.#lane, context, [NothingToResume], () => {
      refuseDeadlock(this.#lane, "resume");
      return driveOperation(this.#lane, undefined, RESUME, context) as Promise<Stopped>;
    });
  }

  /** Aborts the open operation and waits for its result, whose `drained` has the messages that were queued. */
  abort(context: Context = BACKGROUND_CONTEXT): Promise<Result<OperationResult, NothingToAbort | Closed>> {
    const lane = this.#lane;
    return refusing(lane, context, [NothingToAbort], async () => {
      refuseDeadlock(lane, "abort");
      const { operationId } = await requestAbort(lane, lane.state.operation?.meta.id, context).catch(
        (error: unknown) => {
          throw error instanceof OperationMismatch ? new NothingToAbort(lane.name) : error;
        },
      );
      return (await driveOperation(
        lane,
        operationId,
        { ...RESUME, pollDeferred: false },
        context,
      )) as OperationResult;
    });
  }

  /** Queues a message for the run's next checkpoint. */
  steer(message: MessageInput, context?: Context): Promise<QueueResult> {
    return this.#enqueue("steer", message, context);
  }

  /** Queues a message for when the run would finish. */
  followUp(message: MessageInput, context?: Context): Promise<QueueResult> {
    return this.#enqueue("followUp", message, context);
  }

  /** Queues a message to go before the next run's prompt. */
  nextRun(message: MessageInput, context?: Context): Promise<QueueResult> {
    return this.#enqueue("nextRun", message, context);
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
    options: Pick<DecisionOptions, "by"> = {},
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

  /** For hosts: durably accepts an operation, and starts no work. */
  accept(
    request: OperationRequest,
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<Result<Admission, AdmissionError>> {
    return refusing(this.#lane, context, ADMISSION_ERRORS, async () => {
      const { admission } = await accept(this.#lane, request, context);
      await this.#lane.shared.sync(context);
      return admission;
    });
  }

  /** For hosts: drives exactly this operation, so that a stale wake-up cannot touch a later one. */
  drive(
    options: DriveOptions,
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<Result<DriveOutcome, OperationMismatch | Closed>> {
    return refusing(this.#lane, context, [OperationMismatch], async () => {
      refuseDeadlock(this.#lane, "drive");
      const { operationId, permissions } = checkDriveOptions(options);
      const outcome = await driveOperation(this.#lane, operationId, permissions, context);
      return outcome.kind === "action_required" ? Object.freeze({ ...outcome, operationId }) : outcome;
    });
  }

  /** For hosts: durably asks exactly this operation to abort. Its live drive, or its next, winds it down. */
  requestAbort(
    operationId: string,
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<Result<AbortRequest, OperationMismatch | Closed>> {
    return refusing(this.#lane, context, [OperationMismatch], () =>
      requestAbort(this.#lane, checkName(operationId, "operationId"), context),
    );
  }

  /** The step that a manual drive is parked before. */
  async peekAction(context: Context = BACKGROUND_CONTEXT): Promise<ActionInfo | undefined> {
    return this.#admit(context).drive?.action;
  }

  /** Releases one step of a manual drive, and gives the next or the outcome. */
  executeAction<Stopped extends Outcome = ResumeOutcome>(
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<ResumeResult<Stopped>> {
    return refusing(this.#lane, context, [NothingToResume], () => {
      refuseDeadlock(this.#lane, "executeAction");
      return executeAction(this.#lane, context) as Promise<Stopped>;
    });
  }

  /** Releases the steps of a manual drive until its operation ends or suspends. */
  async runToCompletion<Stopped extends Outcome = SettledResumeOutcome>(
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<ResumeResult<Stopped>> {
    while (true) {
      const result = await this.executeAction(context);
      if (!result.ok || result.value.kind !== "action_required") return result as ResumeResult<Stopped>;
    }
  }

  /** A snapshot of the lane, and every event after it. */
  async watch(context: Context = BACKGROUND_CONTEXT): Promise<Watch> {
    return watchLane(this.#admit(context), context);
  }

  /** The lane's tip, and the status of its operation. It reads no storage. */
  async inspectExecution(context: Context = BACKGROUND_CONTEXT): Promise<LaneInfo> {
    return laneInfo(this.#admit(context));
  }

  /** Waits until the lane has no operation. It does not drive one that is suspended. */
  async waitForIdle(context: Context = BACKGROUND_CONTEXT): Promise<void> {
    const lane = this.#admit(context);
    // Commands that were made before this call get their turn first.
    await waitForLine(lane, context);
    if (lane.state.operation) {
      refuseDeadlock(lane, "waitForIdle");
      await lane.waiters.wait(context, ({ operation }) => !operation);
    }
    await lane.shared.sync(context);
  }

  /** Pages through the lane's history, newest first by default, past any compaction. */
  async findEntries(
    query: Partial<BranchQuery> = {},
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<Entry[]> {
    const { from = this.#lane.state.tipId } = query;
    this.#admit(context);
    return from === null ? [] : this.session.scanBranch({ ...query, from }, context);
  }

  /** The result of any operation of the session that has ended. */
  async getResult(
    operationId: string,
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<OperationResult | undefined> {
    return readResult(this.#admit(context).shared.session, operationId, context);
  }

  /** Adds the application's own spend to the ledger, and to the open operation's if there is one. */
  async recordUsage(
    usage: PartialUsage,
    options: { readonly details?: JsonValue } = {},
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<void> {
    const row = {
      source: "application",
      usage: checkUsage(usage),
      ...toJson(checkOptions(options, "recordUsage", ["details"]), "The details"),
    } as const;
    await commitDurably(this.#admit(context), context, (tx) => charge(tx, row));
  }

  /** The identity of the lane's model. */
  async getModel(context: Context = BACKGROUND_CONTEXT): Promise<ModelIdentity> {
    return this.#admit(context).configuration.model;
  }

  /** Pins the lane's model. Only its identity is stored, so after a restart the port must be able to find it. */
  async setModel(model: Model | ModelIdentity, context: Context = BACKGROUND_CONTEXT): Promise<void> {
    await pinModel(this.#admit(context), model, context);
  }

  /** The lane's thinking level. */
  async getThinkingLevel(context: Context = BACKGROUND_CONTEXT): Promise<ThinkingLevel> {
    return this.#admit(context).configuration.thinkingLevel;
  }

  /** Pins the lane's thinking level. */
  async setThinkingLevel(level: ThinkingLevel, context: Context = BACKGROUND_CONTEXT): Promise<void> {
    await pin(this.#admit(context), "thinkingLevel", thinkingLevel(level), context);
  }

  /** The names of the tools that the lane offers the model. */
  async getActiveTools(context: Context = BACKGROUND_CONTEXT): Promise<readonly string[]> {
    return this.#admit(context).configuration.activeToolNames;
  }

  /** Pins the tools that the lane offers the model. */
  async setActiveTools(names: readonly string[], context: Context = BACKGROUND_CONTEXT): Promise<void> {
    await pin(this.#admit(context), "activeToolNames", toolNames(names), context);
  }

  #admit(context: Context): LiveLane {
    this.#lane.shared.admit(context);
    return this.#lane;
  }

  #run<Stopped extends Outcome<unknown>>(
    method: string,
    request: OperationRequest,
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<Result<Stopped, AdmissionError>> {
    const lane = this.#lane;
    return refusing(lane, context, ADMISSION_ERRORS, async () => {
      refuseDeadlock(lane, method);
      const output =
        typeof request === "object" && "output" in request && request.output
          ? compileSchema(request.output, "The output schema")
          : undefined;
      const { admission, repeated } = await accept(lane, request, context);
      const { operationId } = admission;
      if (output && lane.state.operation?.meta.id === operationId)
        lane.output = { operationId, schema: output };
      const outcome = await driveOperation(lane, operationId, { ...RESUME, pollDeferred: repeated }, context);
      return (output ? await typedOutcome(outcome, output) : outcome) as Stopped;
    });
  }

  #enqueue(
    kind: "steer" | "followUp" | "nextRun",
    input: MessageInput,
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<QueueResult> {
    return refusing(this.#lane, context, [InvalidInput], () => {
      const message = toPromptMessage(input, this.#lane.shared.clock.now());
      return commitDurably(this.#lane, context, (tx) => ({ entryId: enqueue(tx, kind, message) }));
    });
  }
}
