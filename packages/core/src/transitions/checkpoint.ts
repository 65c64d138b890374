// Between two turns a run stands at its checkpoint, the one place where queued input joins the history.

import { isBlank, type JsonValue, type Message, type Result, toMessage } from "@keelson/session";
import { overThreshold, planCompaction } from "../context/compaction.ts";
import { entryMessages } from "../context/entry-messages.ts";
import type { Model } from "../models.ts";
import { dueAtCheckpoint, type InboxItem } from "../state/inbox.ts";
import type { SummaryGoal } from "../state/operation.ts";
import type { Report } from "../state/outcome.ts";
import { leaveBudgetFor } from "./budgets.ts";
import type { Draft } from "./draft.ts";
import { callbackFailure, endOperation, failure } from "./end.ts";
import { forgetTried } from "./fallback.ts";
import { placeItems } from "./inbox.ts";
import { mistakesFailure } from "./mistakes.ts";
import { endRecovery } from "./recovery.ts";
import { historyLimit, historyProblem } from "./room.ts";
import { recapture } from "./settings.ts";
import { limitFailure } from "./spend.ts";

/** How often the model is told that its answer does not match, before the run fails. */
const MAX_REMINDERS = 2;

/** How that reminder starts. A replay knows a stored one by this. */
export const REMINDER_LEAD = "Your answer does not match the required JSON Schema.";

/** From `starting`, or in place of the end: places what a hook added, for the model to answer. */
export function addMessages(draft: Draft, messages: readonly Message[]): void {
  const { actor, metadata } = draft.operation.meta;
  for (const message of messages) draft.place({ type: "message", message, actor, metadata });
  draft.enter({ at: "checkpoint", next: "assistant" });
}

/** Whether a run at its checkpoint has its answer and nothing more to place, so that `finishRun` is next. */
export function isReadyToFinish(draft: Draft): boolean {
  if (draft.at<"checkpoint">().next !== "finish") return false;
  const due = dueInput(draft);
  // At a limit, sent messages are left to the run that this one's end starts for them.
  return due.length === 0 || (due.every(({ sendId }) => sendId !== undefined) && !!limitFailure(draft));
}

/** `checkpoint`: places due input, or else moves on to a compaction or a request. */
export function passCheckpoint(draft: Draft): void {
  const { next, turn } = draft.at<"checkpoint">();
  const due = dueInput(draft);
  const needsAssistant = next === "assistant" || due.some((item) => needsAnswer(draft, item));
  // Checked before any input is placed, so that input which will get no answer stays queued.
  const limit = needsAssistant && (mistakesFailure(draft) ?? limitFailure(draft));
  if (limit) {
    endOperation(draft, limit);
  } else if (due.length > 0) {
    placeItems(draft, due);
    leaveBudgetFor(draft, due);
    const steered = turn.steered || due.some(({ kind }) => kind === "steer") || undefined;
    draft.enter(
      { at: "checkpoint", next: needsAssistant ? "assistant" : "finish" },
      { turn: { ...turn, steered } },
    );
  } else if (needsAssistant) {
    beginTurn(draft);
  }
}

/**
 * Ends a run that has its answer, unless more input has come.
 * @param output The answer as JSON if the run has a schema for it, or what is wrong with it.
 * @param report Of a background subagent's run.
 */
export function finishRun(
  draft: Draft,
  output: Result<JsonValue | undefined, string>,
  report?: Report,
): void {
  const { tally } = draft.operation.state;
  if (!isReadyToFinish(draft)) return;
  if (output.ok) {
    endOperation(draft, { kind: "completed", output: output.value, report });
  } else if (tally.reminders < MAX_REMINDERS) {
    const reminder = `${REMINDER_LEAD} ${output.error}\nAnswer again, with the JSON alone.`;
    addMessages(draft, [toMessage(reminder, draft.now)]);
    draft.amend({ tally: { ...tally, reminders: tally.reminders + 1 } });
  } else {
    endOperation(
      draft,
      failure("invalid_output", `The answer does not match the output schema. ${output.error}`),
    );
  }
}

/**
 * Enters `summary.deciding`, if a compaction is due.
 * @throws Whatever an entry projector throws.
 */
export function compactIfDue(draft: Draft, reason: "threshold" | "overflow", model: Model): boolean {
  const goal = dueCompaction(draft, reason, model, draft.lane.settings.preambleTokens);
  if (goal) startCompaction(draft, goal);
  return goal !== undefined;
}

/**
 * The compaction that is due and can gain something, if one is. Each reason gets one try between two good responses, so
 * none can loop.
 * @param preamble The estimate of the system prompt and the tools.
 * @throws Whatever an entry projector throws.
 */
export function dueCompaction(
  draft: Draft,
  reason: "threshold" | "overflow",
  model: Model,
  preamble: number,
): (SummaryGoal & { kind: "compaction" }) | undefined {
  const { meta, state } = draft.operation;
  const settings = meta.settings.compaction;
  if (!settings.enabled || (reason === "overflow" ? state.turn.overflowed : state.turn.compacted))
    return undefined;
  const context = draft.contextFor(model);
  const tokensBefore = context.size(preamble).tokens;
  const maxBytes = historyLimit(meta.settings.limits);
  const isHeavy = draft.weight.bytes > maxBytes / 2;
  if (reason === "threshold" && !isHeavy && !overThreshold(tokensBefore, settings, model.contextWindow))
    return undefined;
  const room = { contextWindow: model.contextWindow, maxBytes, scale: context.scale };
  const keepFrom = planCompaction(draft.transcript(), draft.lane.settings.projectors, reason, settings, room);
  return keepFrom === undefined ? undefined : { kind: "compaction", reason, keepFrom, tokensBefore };
}

/** Takes a run to `summary.deciding`. */
export function startCompaction(
  draft: Draft,
  goal: SummaryGoal & { kind: "compaction" },
  window?: number,
): void {
  const { reason } = goal;
  const turn = {
    ...draft.operation.state.turn,
    compacted: true,
    overflowed: reason === "overflow" || undefined,
    room: undefined,
  };
  draft.enter({ at: "summary.deciding", task: { goal, window } }, { turn });
  draft.emit({ type: "compaction_start", reason });
}

function beginTurn(draft: Draft): void {
  const model = draft.plan.around.findModel(draft.lane.configuration.model);
  // The model went away since the drive looked. It suspends when it looks again.
  if (!model) return;
  recapture(draft);
  forgetTried(draft);
  endRecovery(draft);
  try {
    if (compactIfDue(draft, "threshold", model)) return;
    const problem = historyProblem(draft);
    if (problem) endOperation(draft, failure("context_overflow", problem));
    else draft.enter({ at: "assistant.ready", attempt: 1 });
  } catch (error) {
    endOperation(draft, callbackFailure("An entry projector", error));
  }
}

function dueInput(draft: Draft): InboxItem[] {
  return dueAtCheckpoint(draft.state.inbox, draft.operation.meta, draft.at<"checkpoint">());
}

/** Whether an item, once placed, ends the context with something for the model to answer. */
function needsAnswer(draft: Draft, { kind, body, entryId }: InboxItem): boolean {
  if (kind !== "write") return true;
  const entry = { ...body, id: entryId, parentId: draft.state.tipId, timestamp: draft.now, seq: 0 };
  try {
    const last = entryMessages(entry, draft.lane.settings.projectors).at(-1);
    return last?.role === "user" && !isBlank(last);
  } catch {
    // Beginning the turn meets the same throw, and fails the run with it.
    return true;
  }
}
