// Which of an attempt's models is asked next. `core` says which are left, and the cool-downs say which to prefer.
import {
  canPutOffSummary,
  classifyResponse,
  type Draft,
  type FailedAttempt,
  hasHope,
  isDown,
  type Model,
  type ModelResponse,
  modelName,
  modelsLeft,
  retryAfterAt,
  type StreamOptions,
} from "@keelson/core/internal";
import { fingerprint } from "../input/fingerprint.ts";
import type { Drive } from "./drive.ts";
import { ProviderHealth } from "./provider-health.ts";
import { attemptOptions } from "./request.ts";
import type { Preparation } from "./step.ts";

/** The model for a request. */
export interface Choice {
  readonly model: Model;
  /** How it has just failed another request, if asking it again so soon is of no use. */
  readonly known?: FailedAttempt;
  /** Its options, if the choice needed them. `before_request` has then seen this request, and is not run again. */
  readonly options?: StreamOptions;
}

/** @param draft Stands in a `ready` state, whose model the drive has just found registered. */
export function* chooseModel(drive: Drive, draft: Draft): Preparation<Choice> {
  const { shared, effects } = drive;
  const { capture, turn } = draft.operation.state;
  const first = shared.findModel(capture.model) as Model;
  if (draft.lane.settings.fallback.length === 0) return { model: first };

  const left = modelsLeft(draft);
  // A request to any other would end the search for a history that this one takes.
  const recovering = left.find((model) => modelName(model) === turn.recovery?.model);
  if (recovering) return { model: recovering };

  const cooling: Required<Choice>[] = [];
  for (const model of left) {
    const cooldowns = cooldownsOf(drive, model);
    if (cooldowns.isEmpty()) return { model };
    // A hook can give each tenant a key of its own.
    const options = yield* attemptOptions(drive, draft, model);
    const credential = yield* effects.call(() => credentialOf(drive, model, options));
    const known = cooldowns.visit(credential, shared.session.id);
    if (!known) return { model, options };
    cooling.push({ model, known, options });
  }

  if (cooling[0] && canPutOffSummary(draft)) return cooling[0];
  const now = shared.clock.now();
  const mayBeBack = cooling.find(({ known }) => known.retryable && retryAfterAt(known, now) <= now);
  if (mayBeBack) return { ...mayBeBack, known: undefined };
  // A run that would end for want of quota finds that out for itself. If no model is left, a deploy has taken it away.
  const worthWaiting = cooling.find(({ known }) => known.outage || (known.outOfQuota && hasHope(draft)));
  return worthWaiting ?? { model: first, ...cooling[0], known: undefined };
}

/** Starts or ends a model's cool-down by its response. The run does not wait for that, since nothing depends on it. */
export function noteResponse(
  drive: Drive,
  model: Model,
  options: StreamOptions,
  response: ModelResponse,
): void {
  if (drive.lane.settings.fallback.length === 0 || drive.gateClosed) return;
  const cooldowns = cooldownsOf(drive, model);
  const verdict = classifyResponse(response, { cancelled: false, canPoll: true });
  const failure = verdict.kind === "error" && isDown(verdict.failure) ? verdict.failure : undefined;
  if (!failure && cooldowns.isEmpty()) return;
  void credentialOf(drive, model, options).then((credential) =>
    failure ? cooldowns.failed(credential, drive.shared.session.id, failure) : cooldowns.end(credential),
  );
}

/** Tells apart the credentials that requests would use. It never rejects. */
export async function credentialOf({ shared }: Drive, model: Model, options: StreamOptions): Promise<string> {
  try {
    return fingerprint([await shared.config.models.credential?.({ model, options })]);
  } catch {
    // The request meets the same throw, and fails its run with it.
    return "";
  }
}

function cooldownsOf({ shared }: Drive, model: Model) {
  return ProviderHealth.of(shared.clock, shared.config.models, model).cooldowns;
}
