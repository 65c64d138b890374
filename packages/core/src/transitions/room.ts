// What the model may be shown has to stay in memory, so `limits.maxHistoryBytes` bounds it. A run compacts at half the
// limit, and the results of one batch may take the other half. So a lane whose compaction works never reaches it.
import { formatBytes, InvalidInput, jsonSize, type Message, messageText } from "@keelson/session";
import { fileProblem } from "../context/files.ts";
import { clipText, hasMedia } from "../context/size.ts";
import type { Limits } from "../state/settings.ts";
import type { ToolOutcome } from "../state/tool-batch.ts";
import { textOutcome } from "./call-outcomes.ts";
import type { Draft } from "./draft.ts";

const DEFAULT_HISTORY_BYTES = 64 * 1024 * 1024;

/** How much of its text a result keeps when there is no room for it. */
const EXCERPT_CHARS = 4000;

/** The most that a lane's transcript may take in memory. */
export function historyLimit({ maxHistoryBytes = DEFAULT_HISTORY_BYTES }: Limits): number {
  return maxHistoryBytes;
}

/** What to tell a caller if the transcript is over its limit. */
export function historyProblem(draft: Draft): string | undefined {
  const maxBytes = historyLimit(settingsOf(draft).limits);
  if (draft.weight.bytes <= maxBytes) return undefined;
  const lane = JSON.stringify(draft.state.name);
  return `Lane ${lane} needs ${formatBytes(draft.weight.bytes)} for its history since the last compaction, and may hold ${formatBytes(maxBytes)}. Compact it, send less at once, or raise limits.maxHistoryBytes.`;
}

/**
 * For a caller's input, once it is placed. A run that will compact may begin over the limit, since that is how a lane
 * gets back under it. Failed compactions would let prompts pile up for ever, so that ends at twice the limit.
 * @throws InvalidInput
 */
export function refuseIfHistoryFull(draft: Draft): void {
  const problem = draft.placed.length > 0 && historyProblem(draft);
  if (!problem) return;
  const { limits, compaction } = settingsOf(draft);
  const { operation, lastResult } = draft.state;
  const isStuck =
    lastResult?.error?.code === "context_overflow" && draft.weight.bytes > 2 * historyLimit(limits);
  const neverFits = jsonSize(draft.placed.at(-1)) > historyLimit(limits);
  if (!operation || !compaction.enabled || isStuck || neverFits) throw new InvalidInput(problem);
}

/** For a caller's message. @throws InvalidInput if it holds a file that the lane's model cannot be sent. */
export function refuseFiles(draft: Draft, message: Message): void {
  const problem = hasMedia(message) && fileProblem(message.content, modelOf(draft));
  if (problem)
    throw new InvalidInput(
      `${problem}. Send only images and text, or use a port that takes files, such as aiSdkModels.`,
    );
}

/** An outcome that is an error if it holds a file that the lane's model cannot be sent. The file is kept. */
export function refuseResultFiles(draft: Draft, outcome: ToolOutcome): ToolOutcome {
  const problem = hasMedia(outcome) && fileProblem(outcome.content, modelOf(draft));
  if (!problem) return outcome;
  const refusal = { type: "text", text: `The tool did run, but ${problem}.\n` } as const;
  return { ...outcome, content: [refusal, ...outcome.content], isError: true };
}

/** An outcome whose content fits beside those that its batch has had. Details take no room, and are kept. */
export function fitOutcome(draft: Draft, outcome: ToolOutcome): ToolOutcome {
  const bytes = jsonSize(outcome.content);
  const maxBytes = historyLimit(draft.operation.meta.settings.limits) / 2;
  if (bytes <= EXCERPT_CHARS || bytes + batchBytes(draft) <= maxBytes) return outcome;
  const why = `The tool did run, but its result of ${formatBytes(bytes)} was not kept, because the results of one turn may take ${formatBytes(maxBytes)} together. Ask for less at a time.`;
  const excerpt = clipText(messageText(outcome), EXCERPT_CHARS);
  return { ...outcome, ...textOutcome(excerpt ? `${why} An excerpt:\n${excerpt}` : why, true) };
}

function batchBytes(draft: Draft): number {
  const { calls } = draft.at<"tools">().batch;
  const staged = calls.flatMap((call) => (call.status === "outcome_ready" ? call.result : []));
  // While a batch is open, nothing but its results is put on the tip.
  const count = calls.filter(({ status }) => status === "completed").length;
  const placed = count > 0 ? [...draft.lane.transcript.slice(-count), ...draft.placed].slice(-count) : [];
  return [...placed, ...staged].reduce(
    (bytes, result) => bytes + (result.type === "message" ? jsonSize(result.message.content) : 0),
    0,
  );
}

function modelOf({ lane, plan }: Draft) {
  return plan.around.findModel(lane.configuration.model);
}

function settingsOf({ state, lane }: Draft) {
  return state.operation?.meta.settings ?? lane.settings.operation;
}
