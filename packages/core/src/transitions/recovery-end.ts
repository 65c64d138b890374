// What a run or a summary does when its search has ended with no answer.
import type { AssistantMessage, Message } from "@keelson/session";
import { planCompaction } from "../context/compaction.ts";
import { hasMedia, tokensOf } from "../context/size.ts";
import { type Model, modelIdentity } from "../models.ts";
import type { Omission } from "../refusals/changes.ts";
import type { Prompt } from "../refusals/plain-forms.ts";
import type { Conclusion } from "../refusals/search.ts";
import type { Refused } from "../refusals/trials.ts";
import { blankResponse } from "../response.ts";
import type { Recovery } from "../state/operation.ts";
import { startCompaction } from "./checkpoint.ts";
import type { Draft } from "./draft.ts";
import { endOperation } from "./end.ts";
import { isFallback } from "./fallback.ts";
import { endRecovery, keepChanges } from "./recovery.ts";
import { refusedTurn } from "./refused-turn.ts";
import { historyLimit } from "./room.ts";
import { failSummary } from "./summary.ts";
import { failRequest, overflowFailure } from "./unanswered.ts";

/** A summary is first asked for as if the window had this many tokens, even if less was seen to pass. */
const LEAST_FIRST_WINDOW = 4096;
/** A request of this many tokens is not refused for its size. */
const LEAST_WINDOW = 256;

/** `assistant.ready`: compacts if size is the cause. Otherwise the turn fails, with one entry for all its requests. */
export function concludeTurn(draft: Draft, model: Model, prompt: Prompt, conclusion: Conclusion): void {
  const refused = refusedTurn(draft, model, prompt);
  const { turn, tally } = draft.operation.state;
  const { error, cause, status } = turn.recovery as Recovery;
  const identity = modelIdentity(model);
  endRecovery(draft);
  if (conclusion.kind === "size" && refused.canShrink && shrink(draft, model, refused, conclusion.window))
    return;

  const filtered = cause === "filter";
  // The run goes on when a fallback is of no use, and that must not then answer it without a part of its prompt.
  const changes =
    conclusion.kind === "size" || (isFallback(draft, model) && !filtered) ? [] : (conclusion.changes ?? []);
  const errorMessage =
    conclusion.kind === "prompt" ? promptError(conclusion.changes, refused.model, error) : error;
  const responseId = draft.newId();
  const blank = blankResponse({ responseId, model: identity, api: model.api });
  const message: AssistantMessage = { ...blank, stopReason: "error", errorMessage };
  draft.place({ type: "message", message, adapted: keepChanges(draft, identity, changes) }, responseId);
  draft.amend({ tally: { ...tally, lastResponseId: responseId } });
  const overflow = conclusion.kind === "size" && tokensOf(refused.prompt.messages) > LEAST_WINDOW;
  if (overflow && !isFallback(draft, model)) endOperation(draft, overflowFailure(error));
  else
    failRequest(draft, errorMessage, {
      retryable: false,
      refused: !filtered && !isBadSetup(conclusion, status),
      filtered,
      overflow,
      model: identity,
    });
}

/** `summary.ready`: asks in smaller parts if size is the cause. Otherwise the summary fails. */
export function concludeSummary(draft: Draft, model: Model, conclusion: Conclusion): void {
  const { task, turn } = draft.at<"summary.ready">();
  const { error, status } = turn.recovery as Recovery;
  endRecovery(draft);
  const half = (task.window ?? model.contextWindow) / 2;
  if (conclusion.kind === "size" && half >= LEAST_WINDOW) {
    const window = Math.floor(Math.min(Math.max(conclusion.window, LEAST_FIRST_WINDOW), half));
    draft.enter({ at: "summary.ready", task: { ...task, window, halvings: undefined }, attempt: 1 });
  } else {
    const refused = !isBadSetup(conclusion, status);
    failSummary(draft, error, { retryable: false, refused, model: modelIdentity(model) });
  }
}

/** These statuses mean a bad key or name after all, once even a tiny history has drawn them. */
function isBadSetup({ kind }: Conclusion, status: number | undefined): boolean {
  return kind === "refused" && (status === 403 || status === 404);
}

/** Starts a compaction to fit the size that the provider was seen to take, if that can gain something. */
function shrink(draft: Draft, model: Model, refused: Refused, window: number): boolean {
  const keepFrom = cutFor(draft, refused, window);
  if (keepFrom === undefined) return false;
  const { turn } = draft.operation.state;
  const tokensBefore = draft.contextFor(model).size().tokens;
  draft.amend({ turn: { ...turn, shrinks: (turn.shrinks ?? 0) + 1 } });
  startCompaction(
    draft,
    { kind: "compaction", reason: "overflow", keepFrom, tokensBefore },
    Math.min(Math.max(window, LEAST_FIRST_WINDOW), model.contextWindow),
  );
  return true;
}

/** The first message to keep (null for none), or undefined if no compaction would gain anything. */
function cutFor(draft: Draft, { prompt, own }: Refused, window: number) {
  const { meta, state } = draft.operation;
  const room = { maxBytes: historyLimit(meta.settings.limits), scale: 1 };
  const plan = (reason: "threshold" | "overflow", contextWindow = window) =>
    planCompaction(draft.transcript(), draft.lane.settings.projectors, reason, meta.settings.compaction, {
      contextWindow,
      ...room,
    });
  // The plan for a threshold keeps the newest message whatever its size. No summary can stand in for a prompt's attachment.
  if (own.some((at) => hasMedia(prompt.messages[at] as Message))) return plan("threshold");
  const gentle = state.turn.shrinks ? undefined : plan("threshold");
  if (gentle !== undefined) return gentle;
  if (tokensOf(prompt.messages) > LEAST_WINDOW) return plan("overflow");
  // So little is refused for the number of its messages, if anything. The last exchange is kept, and is never summarised.
  return plan("overflow", LEAST_FIRST_WINDOW) ?? undefined;
}

function promptError(changes: readonly Omission[], model: string, error: string): string {
  const [{ kind }] = changes as [Omission];
  const what =
    kind === "prompt"
      ? "the text of the prompt"
      : `${changes.length > 1 ? `${changes.length} attachments` : kind === "image" ? "an image" : "a file"} of the prompt`;
  return `${model} refuses ${what} (${error}). That is left out of later requests. Prompt again, with it in another form or without it.`;
}
