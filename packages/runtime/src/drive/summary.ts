import {
  blankResponse,
  classifyResponse,
  type Model,
  type ModelFailure,
  type ModelRequest,
  type ModelResponse,
  type OperationState,
  type SummarySource,
  type SummaryTask,
  summaryPrompt,
  summarySource,
} from "@keelson/core/internal";
import type { Message } from "@keelson/session";
import { errorMessage, frozen, InvalidInput, messageText } from "@keelson/session";
import { HookFailed } from "../errors.ts";
import type { SummaryDecision } from "../hooks.ts";
import { charge } from "../lane/charge.ts";
import { captureOf } from "../lane/configuration.ts";
import { optionalText } from "../lane/request.ts";
import type { Transaction } from "../lane/transaction.ts";
import { limitFailure } from "./checkpoint.ts";
import type { Drive } from "./drive.ts";
import { Interrupted } from "./effects.ts";
import { transformContext } from "./prompt.ts";
import { requestIntent, requestOptions } from "./request.ts";
import { scheduleRetry } from "./retry.ts";
import { runHook } from "./run-hook.ts";
import { streamResponse } from "./stream.ts";
import { applySummary, dropSummary, stopSummary } from "./summary-boundary.ts";

/** Smaller parts than this would take endless requests, and say nothing. */
const MAX_HALVINGS = 4;

/** `summary.deciding`: a hook declines or supplies the summary, or else the model is to be asked. */
export async function decideSummary(drive: Drive, task: SummaryTask): Promise<void> {
  const source = await readSource(drive, task);
  if (!source) return;
  const { goal, customInstructions } = task;
  let decision: SummaryDecision = {};
  const firstWins = <Event>(event: Event, answer: SummaryDecision) => {
    const summary = optionalText(answer.summary, "The summary");
    if (!answer.decline && summary === undefined) return event;
    if (!answer.decline && !summary?.trim())
      throw new InvalidInput("Its summary is blank. Return one, or nothing.");
    decision = { decline: answer.decline, summary };
    return undefined;
  };
  if (goal.kind === "compaction") {
    const { reason, tokensBefore } = goal;
    await runHook(
      drive,
      "before_compaction",
      { ...source, reason, tokensBefore, customInstructions },
      firstWins,
    );
  } else {
    const { previousSummary, messages } = source;
    await runHook(
      drive,
      "before_navigation",
      { previousSummary, messages, targetId: goal.targetId, customInstructions },
      firstWins,
    );
  }

  await drive.advance("decide", async (tx) => {
    // With no messages to cover, such as when only images have to go, the earlier summary stands.
    const summary = decision.summary ?? (source.messages.length === 0 ? source.previousSummary : undefined);
    if (decision.decline) dropSummary(tx, task, "declined");
    else if (summary !== undefined) await applySummary(tx, task, source, summary, drive.context);
    else tx.enter({ at: "summary.ready", task, attempt: 1 }, { capture: captureOf(tx.lane) });
  });
}

/** `summary.ready`: prepare, commit the intent, stream, commit the outcome. */
export async function requestSummary(
  drive: Drive,
  { task, attempt, capture }: OperationState<"summary.ready">,
): Promise<void> {
  const { hub } = drive;
  const { models } = hub.config;
  // Dispatch has just found it registered.
  const model = hub.findModel(capture.model) as Model;
  const source = await readSource(drive, task);
  if (!source) return;
  const purpose = task.goal.kind === "compaction" ? "compaction" : "branch_summary";
  let messages: readonly Message[];
  try {
    // What an application keeps from the provider in a turn must not reach it in a summary.
    ({ messages } = await transformContext(drive, { purpose, messages: source.messages, systemPrompt: "" }));
  } catch (error) {
    if (error instanceof Interrupted || error instanceof HookFailed) throw error;
    return drive.advance("fail", (tx) =>
      dropSummary(tx, task, "failed", `toProviderMessages failed: ${errorMessage(error)}`),
    );
  }
  const prompt = summaryPrompt(
    { ...source, messages },
    task,
    model,
    drive.operation.meta.settings.compaction.reserveTokens,
  );
  const options = await requestOptions(drive, model, purpose, {
    maxTokens: prompt.maxTokens,
    cacheRetention: "none",
    deferred: undefined,
  });

  // A crash after this commit costs one attempt. The parts of the summary that are done are kept.
  const blank = await drive.intend("request", (tx) => {
    tx.enter({ at: "summary.effect_pending", task, attempt });
    return blankResponse(requestIntent(model, tx.now));
  });
  if (!blank) return;

  const response = await streamResponse(drive, purpose, blank, (signal, onFrame, context, onPayload) => {
    const request: ModelRequest = {
      purpose,
      sessionId: hub.session.id,
      model,
      systemPrompt: prompt.systemPrompt,
      messages: frozen([
        { role: "user", content: [{ type: "text", text: prompt.text }], timestamp: blank.timestamp },
      ]),
      tools: [],
      thinkingLevel: "off",
      options,
      signal,
      onPayload,
    };
    return models.stream(request, onFrame, context);
  });

  await drive.settle("settle", async (tx) => {
    charge(tx, { source: "summary", usage: response.message.usage });
    const problem = summaryProblem(response);
    const summary = messageText(response.message).trim();
    if (attempt > 1) tx.emit({ type: "retry_end", attempt, success: !problem && !tx.cancelled });
    const unfinished = problem || prompt.stopsAt !== undefined;
    const limit = unfinished && limitFailure(tx.lane, tx);
    if (tx.cancelled) dropSummary(tx, task, "aborted");
    else if (limit) stopSummary(tx, task, limit);
    else if (problem) failAttempt(tx, problem.error, problem.failure);
    else if (prompt.stopsAt === undefined) await applySummary(tx, task, source, summary, drive.context);
    else
      tx.enter({
        at: "summary.ready",
        task: { ...task, partial: { chars: prompt.stopsAt, summary } },
        attempt: 1,
      });
  });
}

/** An orphaned request for a summary counts as a failed attempt. */
export function recoverSummary(drive: Drive): Promise<void> {
  return drive.advance("recover", (tx) =>
    failAttempt(tx, "The process stopped before the summary ended.", { retryable: true }),
  );
}

function summaryProblem(
  response: ModelResponse,
): { readonly error: string; readonly failure: ModelFailure } | undefined {
  const verdict = classifyResponse(response, { cancelled: false, canPoll: false });
  if (verdict.kind === "error") return verdict;
  if (verdict.kind === "overflow")
    return { error: verdict.error, failure: { retryable: true, overflow: true } };
  // Either of these would replace history with less than it held.
  if (response.message.stopReason === "length")
    return { error: "The summary was cut off.", failure: { retryable: true, overflow: true } };
  return messageText(response.message).trim()
    ? undefined
    : { error: "The summary was blank.", failure: { retryable: true } };
}

function failAttempt(tx: Transaction, error: string, failure: ModelFailure): void {
  const { task, attempt } = tx.at<"summary.effect_pending">();
  const wait = scheduleRetry(tx, attempt, error, failure);
  const next = failure.overflow
    ? { ...task, halvings: Math.min((task.halvings ?? 0) + 1, MAX_HALVINGS) }
    : task;
  if (wait) tx.enter({ at: "summary.retry_wait", task: next, ...wait });
  else dropSummary(tx, task, "failed", error);
}

/** What the task covers. If a projector throws, the task fails and this is undefined. */
async function readSource(drive: Drive, task: SummaryTask): Promise<SummarySource | undefined> {
  try {
    return frozen(summarySource(drive.lane.transcript, drive.hub.config.projectors, task.goal));
  } catch (error) {
    await drive.advance("fail", (tx) =>
      dropSummary(tx, task, "failed", `An entry projector failed: ${errorMessage(error)}`),
    );
    return undefined;
  }
}
