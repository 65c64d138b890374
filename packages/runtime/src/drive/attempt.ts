import {
  addresses,
  type Draft,
  type FailedAttempt,
  failRequest,
  failSummary,
  fitOutput,
  giveUpTime,
  type InputSize,
  leftOutUntil,
  type Model,
  type ModelRequest,
  type ModelResponse,
  modelIdentity,
  modelName,
  outputRoom,
  putOffAttempt,
  type Setbacks,
  type StreamOptions,
  setbacksOf,
  type Trial,
  trialOptions,
} from "@keelson/core/internal";
import { type Message, write } from "@keelson/session";
import { fingerprint } from "../input/fingerprint.ts";
import type { Drive, PortCall } from "./drive.ts";
import { type Choice, credentialOf } from "./fallback.ts";
import { ProviderHealth } from "./provider-health.ts";
import { askQuotas } from "./quotas.ts";
import { attemptOptions } from "./request.ts";
import type { Preparation, Step } from "./step.ts";

/** These say that the server is no model's, which waiting does not change. */
const NOT_IMPLEMENTED = [501, 505];

/** What a turn or a summary has to ask. */
interface Question extends Pick<ModelRequest, "purpose" | "systemPrompt" | "tools" | "thinkingLevel"> {
  readonly messages: () => readonly Message[];
  readonly size: InputSize;
}

/** A request that only lacks its intent. */
interface ReadyCall {
  readonly options: StreamOptions;
  readonly call: PortCall;
  /** The output limit, if it was cut to the window. */
  readonly cutTo: number | undefined;
}

/**
 * From a `ready` state: the call that puts a question to the chosen model, or else the step that stands in for it.
 * @param trial What a recovery asks in place of the question's own prompt.
 */
export function* prepareAttempt(
  drive: Drive,
  draft: Draft,
  choice: Choice,
  question: Question,
  trial: Trial | undefined,
): Preparation<ReadyCall | Step> {
  const { models } = drive.shared.config;
  const { model } = choice;
  const until = leftOutUntil(draft, model);
  if (until) return { name: "hold", plan: (tx) => putOffAttempt(tx, until) };
  const changed = trial?.prompt();
  const options = trialOptions(trial, choice.options ?? (yield* attemptOptions(drive, draft, model)));
  const attempt = new Attempt(drive, draft, choice, options);
  const held = yield* attempt.holdBack(question.purpose === "turn" ? failRequest : failSummary);
  if (held) return held;

  const counted = draft.operation.state.turn.room;
  const room = counted?.model === modelName(model) ? counted.tokens : outputRoom(model, question.size);
  const fitted = fitOutput({ model, options }, room);
  if (drive.shared.config.quotas.length > 0) {
    const request = {
      ...fitted,
      inputTokens: question.size.tokens,
      thinks: question.thinkingLevel !== "off",
    };
    const turnedAway = yield* askQuotas(drive, draft, request);
    if (turnedAway) return turnedAway;
  }
  const call = attempt.watch((signal, onFrame, context, callbacks) => {
    const request: ModelRequest = {
      purpose: question.purpose,
      sessionId: drive.lane.providerKey,
      model: fitted.model,
      options: fitted.options,
      systemPrompt: (changed ?? question).systemPrompt,
      get messages() {
        return changed?.messages ?? question.messages();
      },
      ...(trial && trial.kind !== "whole" && { probe: true }),
      tools: question.tools,
      thinkingLevel: question.thinkingLevel,
      signal,
      ...callbacks,
    };
    return models.stream(request, onFrame, context);
  });
  return { options, call, cutTo: fitted.model === model ? undefined : room };
}

/** One request as a part of an outage: whether it is made, and what it shows. */
class Attempt {
  readonly #drive: Drive;
  readonly #model: Model;
  readonly #known: FailedAttempt | undefined;
  readonly #options: StreamOptions;
  readonly #health: ProviderHealth;
  readonly #setbacks: Setbacks | undefined;
  /** Undefined for a run that does not wait out outages. It makes its own few attempts, whatever others do. */
  readonly #baseDelayMs: number | undefined;
  /** A run ends on no failure but its own. The provider may have been back for days, while no process was running. */
  readonly #isLast: boolean;
  #credential: string | undefined;

  /** @param draft Stands in a `ready` state. */
  constructor(drive: Drive, draft: Draft, { model, known }: Choice, options: StreamOptions) {
    const state = draft.at<"assistant.ready" | "summary.ready">();
    const { baseDelayMs, giveUpAfterMs } = state.capture.retry;
    this.#drive = drive;
    this.#model = model;
    this.#known = known;
    this.#options = options;
    this.#health = ProviderHealth.of(drive.shared.clock, drive.shared.config.models, model);
    this.#setbacks = setbacksOf(state);
    this.#baseDelayMs = giveUpAfterMs === undefined ? undefined : baseDelayMs;
    this.#isLast = draft.now >= giveUpTime(state.capture.retry, this.#setbacks?.firstAt ?? draft.now);
  }

  /** The step that stands in for the request, if it is not this run's turn to make one. */
  *holdBack(
    fail: (draft: Draft, error: string, failure: FailedAttempt) => void,
  ): Preparation<Step | undefined> {
    if (this.#baseDelayMs === undefined) return undefined;
    let failure = this.#known;
    if (!failure && this.#health.isInDoubt(this.#setbacks)) {
      const credential = yield* this.#drive.effects.call(() => this.#identify());
      failure = this.#health.takeTurn(credential, this.#run, this.#setbacks, this.#baseDelayMs);
    }
    if (!failure || this.#isLast) return undefined;
    return {
      name: "hold",
      plan: (tx) => {
        rememberAddress(tx, this.#drive, this.#model);
        fail(tx, heldBack(failure), { ...failure, model: modelIdentity(this.#model) });
      },
    };
  }

  /** The same call, whose failure says what it means. */
  watch(call: PortCall): PortCall {
    return async (signal, onFrame, context, callbacks) => {
      let hasOutput = false;
      const answered = () => {
        if (!hasOutput) this.#health.answered(this.#credential, this.#setbacks);
        hasOutput = true;
      };
      const heard: typeof onFrame = (frame) => {
        answered();
        onFrame(frame);
      };
      const response = await call(signal, heard, context, callbacks);
      const { message, failure } = response;
      if (message.content.length > 0 || (!failure && message.stopReason !== "aborted")) answered();
      if (failure?.status !== undefined) this.#health.reached();
      if (!failure?.retryable || hasOutput || this.#baseDelayMs === undefined) return response;
      return this.#explain(response, failure);
    };
  }

  /** Two sessions can use one operation id. */
  get #run(): string {
    return JSON.stringify([this.#drive.shared.session.id, this.#drive.operationId]);
  }

  async #explain({ message }: ModelResponse, failure: FailedAttempt): Promise<ModelResponse> {
    const { status = 0, unreachable } = failure;
    const isDown = status === 429 || (status >= 500 && !NOT_IMPLEMENTED.includes(status));
    if (!isDown && !(unreachable && (await this.#wasAnswered()))) return { message, failure };
    const credential = await this.#identify();
    return { message, failure: this.#health.failed(credential, this.#run, this.#setbacks, failure) };
  }

  async #wasAnswered(): Promise<boolean> {
    const { baseUrl } = this.#model;
    const { shared, span } = this.#drive;
    if (
      !this.#health.hasAnswered &&
      baseUrl &&
      (await shared.session.getValue(endpointOf(baseUrl), span.context))
    )
      this.#health.reached();
    return this.#health.hasAnswered;
  }

  async #identify(): Promise<string> {
    this.#credential ??= await credentialOf(this.#drive, this.#model, this.#options);
    return this.#credential;
  }
}

/** The error of an attempt that was held back. It has none of the provider's text, which was another session's. */
function heldBack({ status }: FailedAttempt): string {
  return `The provider is failing${status ? ` with status ${status}` : ""}, and it is another run's turn to try it.`;
}

/** Within a commit: has the session remember that its model's address has answered, once for each harness. */
export function rememberAddress(draft: Draft, { shared }: Drive, model: Model): void {
  const { baseUrl } = model;
  if (!baseUrl || shared.answeredBy.has(baseUrl)) return;
  if (!ProviderHealth.of(shared.clock, shared.config.models, model).hasAnswered) return;
  shared.answeredBy.add(baseUrl);
  draft.write(write.set(endpointOf(baseUrl), true));
}

/** A base URL can hold a secret. */
function endpointOf(baseUrl: string) {
  return addresses.endpoint(fingerprint([baseUrl]));
}
