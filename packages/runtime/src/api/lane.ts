import {
  type Admission,
  type CompactionOperationOutcome,
  type DriveOutcome,
  type NavigationOperationOutcome,
  type OperationResult,
  type Outcome,
  RESUME,
  type ResumeOutcome,
  type RunOperationOutcome,
  type SettledResumeOutcome,
} from "@keelson/core/internal";
import {
  BACKGROUND_CONTEXT,
  type Closed,
  type Context,
  checkName,
  EntryNotFound,
  type ImageContent,
  InvalidInput,
  isContext,
  type JsonValue,
  type MessageInput,
  type Result,
} from "@keelson/session";
import type { LiveLane } from "../commit/live-lane.ts";
import { merge } from "../config/policies.ts";
import { driveOperation, executeAction } from "../drive/claim.ts";
import { typedOutcome } from "../drive/output.ts";
import {
  ActorMismatch,
  LaneBusy,
  LaneMoved,
  MissingIdentities,
  NothingToAbort,
  NothingToCompact,
  NothingToResume,
  OperationConflict,
  OperationMismatch,
  UnknownSkill,
  UnknownTemplate,
} from "../errors.ts";
import { compileSchema, type Infer, type Schema } from "../input/schema.ts";
import { type AbortOptions, type AbortRequest, type AbortTarget, abort, requestAbort } from "./abort.ts";
import { accept } from "./accept.ts";
import { checkDriveOptions, type DriveOptions } from "./drive-options.ts";
import { LaneInputs } from "./lane-inputs.ts";
import { refuseDeadlock, refusing } from "./refusals.ts";
import type {
  CompactOptions,
  NavigateOptions,
  OperationRequest,
  PromptRequest,
  RunOptions,
} from "./request.ts";
import { resume } from "./resume.ts";

const ADMISSION_ERRORS = [
  LaneBusy,
  LaneMoved,
  MissingIdentities,
  OperationConflict,
  InvalidInput,
  EntryNotFound,
  UnknownSkill,
  UnknownTemplate,
  NothingToCompact,
  ActorMismatch,
] as const;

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

type AbortResult = Result<OperationResult, NothingToAbort | Closed>;

/** One line of work in a session: a tip, settings, an inbox and at most one operation. */
export class AgentLane extends LaneInputs {
  readonly #lane: LiveLane;

  /** @internal Lanes come from `harness.lane`. */
  constructor(lane: LiveLane) {
    super(lane);
    this.#lane = lane;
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

  /**
   * Delivers the lane's timers that are due and gets its background subagents going. Then it goes on with the open
   * operation, or joins the drive that has it. On an idle lane it waits for the subagents, and for the run that they wake.
   */
  resume<Stopped extends Outcome = ResumeOutcome>(
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<ResumeResult<Stopped>> {
    return refusing(
      this.#lane,
      context,
      [NothingToResume],
      () => resume(this.#lane, context) as Promise<Stopped>,
    );
  }

  /**
   * Aborts the open operation and the lane's background subagents, and waits for them. It gives the operation's result,
   * whose `drained` has the messages that were queued, or on an idle lane the first subagent's.
   */
  abort(context?: Context): Promise<AbortResult>;
  abort(options: AbortOptions, context?: Context): Promise<AbortResult>;
  abort(first: AbortOptions | Context = {}, second: Context = BACKGROUND_CONTEXT): Promise<AbortResult> {
    const [options, context] = isContext(first) ? [{}, first] : [first, second];
    return refusing(this.#lane, context, [NothingToAbort], () => {
      refuseDeadlock(this.#lane, "abort");
      return abort(this.#lane, options, context);
    });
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

  /** For hosts: as `abort`, but it only stores the request. An id names exactly one operation. Drives wind them down. */
  requestAbort(
    operationId: string,
    context?: Context,
  ): Promise<Result<AbortRequest, OperationMismatch | Closed>>;
  requestAbort(
    target: AbortTarget,
    context?: Context,
  ): Promise<Result<AbortRequest, ActorMismatch | NothingToAbort | OperationMismatch | Closed>>;
  requestAbort(target: string | AbortTarget, context: Context = BACKGROUND_CONTEXT) {
    return refusing(this.#lane, context, [ActorMismatch, NothingToAbort, OperationMismatch], () => {
      const named = typeof target === "object" ? target : { operationId: checkName(target, "operationId") };
      return requestAbort(this.#lane, named, context);
    });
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
}
