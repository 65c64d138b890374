// What recovery needs to know of a turn: which failures begin one, and which messages are the run's own.
import type { AssistantMessage, Message } from "@keelson/session";
import { isFailedResponse, lastResponseAt } from "../context/entry-messages.ts";
import { tokensOf } from "../context/size.ts";
import { type Model, type ModelResponse, modelName } from "../models.ts";
import { blockedIn, FORMS } from "../refusals/candidates.ts";
import { attachmentsOf, changesIn, type Omission } from "../refusals/changes.ts";
import type { Prompt } from "../refusals/plain-forms.ts";
import type { Refused } from "../refusals/trials.ts";
import type { Recovery } from "../state/operation.ts";
import type { Draft } from "./draft.ts";
import { isFallback } from "./fallback.ts";
import { hasOutput } from "./recovery.ts";

/** What a live request was made with. An orphan has none, and needs none: it can only be retried. */
export interface Asked {
  readonly model: Model;
  readonly toolNames: readonly string[];
  /** The output limit, if it was cut to the window. */
  readonly cutTo?: number;
  /** The request as the application's hooks left it. A poll has none. */
  readonly prompt?: () => Prompt;
}

/** A history that overflows after its compaction is worth a search only if it has more tokens than this. */
const LITTLE_TOKENS = 1000;

/** How often one turn compacts for refusals. A summary can be too long itself, so once is not always enough. */
const MAX_SHRINKS = 3;

/** Why a recovery would begin with this outcome of a turn's request, if one would. */
export function recoveryCause(
  draft: Draft,
  { failure }: ModelResponse,
  asked: Asked,
): Recovery["cause"] | undefined {
  if (failure?.filtered) return wasBlocked(draft) ? "filter" : undefined;
  if (!failure?.overflow) return failure?.refused ? "refusal" : undefined;
  // A known wording is a shortcut to compaction, which keeps the newest messages and so cannot help if they are the cause.
  const refused = refusedBy(draft, asked);
  if (!refused) return undefined;
  const { messages } = refused.prompt;
  const attached = attachmentsOf(refused.model, messages, refused.changes);
  const answered = lastResponseAt(messages);
  const { meta, state } = draft.operation;
  const isNeeded = state.turn.overflowed
    ? attached.length > 0 || tokensOf(messages) > LITTLE_TOKENS
    : attached.some(({ at }) => at > answered || !meta.settings.compaction.enabled);
  return isNeeded ? "refusal" : undefined;
}

/** What later requests leave out, now that a content filter has blocked this one. An answer that it stopped blames nothing. */
export function blockedChanges(draft: Draft, response: AssistantMessage, asked: Asked): Omission[] {
  const refused = hasOutput(response) ? undefined : refusedBy(draft, asked);
  return refused ? blockedIn(refused) : [];
}

/**
 * A turn's request, as a search needs to know it.
 * @param prompt As the application's hooks have left it.
 */
export function refusedTurn(draft: Draft, model: Model, prompt: Prompt): Refused {
  const { meta, state } = draft.operation;
  const context = draft.contextFor(model);
  const name = modelName(model);
  return {
    model: name,
    prompt,
    changes: [...context.changes],
    own: ownIn(prompt.messages, context.capture()(), Math.max(countOwn(draft), 1)),
    forms: FORMS,
    canShrink:
      meta.settings.compaction.enabled &&
      !isFallback(draft, model) &&
      (state.turn.shrinks ?? 0) < MAX_SHRINKS,
  };
}

function refusedBy(draft: Draft, { model, prompt }: Asked): Refused | undefined {
  try {
    return refusedTurn(
      draft,
      model,
      prompt?.() ?? { systemPrompt: "", messages: draft.contextFor(model).capture()() },
    );
  } catch {
    // An entry projector threw. The next request meets the same throw, and fails its run with it.
    return undefined;
  }
}

/** Whether the last response before this one may have been blocked too, and had another prompt. */
function wasBlocked(draft: Draft): boolean {
  const said = draft.transcript().filter((entry) => entry.type === "message");
  const at = said.findLastIndex(({ message }) => message.role === "assistant");
  const last = said[at];
  if (last?.message.role !== "assistant" || last.message.stopReason !== "error") return false;
  if (at === said.length - 1) return false;
  return (
    hasOutput(last.message) || changesIn(last).some(({ kind }) => kind === "prompt" || kind === "message")
  );
}

/**
 * The positions of the run's own messages, once hooks have rewritten some and added others.
 * @param count How many of those that `stored` ends with are the run's own.
 */
function ownIn(shown: readonly Message[], stored: readonly Message[], count: number): number[] {
  const waiting = unanswered(stored).map((at) => stored[at]?.content);
  const own = waiting.slice(-count);
  const open = unanswered(shown);
  const untouched = open.filter((at) => own.includes(shown[at]?.content)).slice(-count);
  if (own.length > 0 && untouched.length === own.length) return untouched;
  // Then all that follows the messages which earlier runs left unanswered may be a part of the prompt.
  return open.slice(Math.max(Math.min(waiting.length - own.length, open.length - 1), 0));
}

/** The positions of the user messages that the history ends with. */
function unanswered(messages: readonly Message[]): number[] {
  const from = messages.findLastIndex(({ role }) => role !== "user") + 1;
  return messages.slice(from).map((_, index) => from + index);
}

/** How many user messages this run has placed since it last had an answer. */
function countOwn(draft: Draft): number {
  const { meta, state } = draft.operation;
  let count = 0;
  for (const entry of draft.transcript().toReversed()) {
    if (entry.id === meta.fromTipId) break;
    if (entry.type === "compaction")
      return count + (state.tally.turns > 0 ? 0 : (meta.promptEntryIds?.length ?? 0));
    if (entry.type !== "message" || isFailedResponse(entry.message)) continue;
    if (entry.message.role !== "user") break;
    count++;
  }
  return count;
}
