import type { Operation } from "@keelson/core";
import {
  dueAtCheckpoint,
  entryMessages,
  type InboxItem,
  type Model,
  type OperationState,
  overThreshold,
  planCompaction,
  reachedLimit,
  unenforceableCap,
} from "@keelson/core/internal";
import { type Entry, errorMessage, isBlank, type Message, toMessage, toMessages } from "@keelson/session";
import { captureOf, configurationOf, providerContextOf } from "../lane/configuration.ts";
import { type Ending, endOperation, failure, lastResponse } from "../lane/end.ts";
import { ancestorsOf } from "../lane/family.ts";
import { placeItems } from "../lane/inbox.ts";
import type { LaneKernel } from "../lane/kernel.ts";
import type { Transaction } from "../lane/transaction.ts";
import type { Drive } from "./drive.ts";
import { checkOutput, MAX_REMINDERS, outputReminder } from "./output.ts";
import { runHook } from "./run-hook.ts";

/** `starting`: a crash before the commit runs the hook again, and one after it cannot. */
export async function startRun(drive: Drive): Promise<void> {
  const { lane, hub } = drive;
  let from = lane.transcript.length - (drive.operation.meta.promptEntryIds?.length ?? 0);
  // A prompt that a hook stopped is still in the history, and this run would send it.
  if (lane.state.lastResult?.error?.code === "hook_failed")
    from = Math.min(from, lane.transcript.findLastIndex(isAnswerOrResult) + 1);
  const prompt = lane.transcript
    .slice(from)
    .flatMap((entry) => (entry.type === "message" ? entry.message : []));
  const added = await collectMessages(drive, "before_run", {
    prompt: Object.freeze(prompt),
    resources: hub.config.resources,
  });
  await drive.advance("start", (tx) => {
    for (const message of added) tx.place({ type: "message", message });
    tx.enter({ at: "checkpoint", next: "assistant" });
  });
}

function isAnswerOrResult(entry: Entry): boolean {
  return entry.type === "message" && entry.message.role !== "user";
}

/** `checkpoint`: places due input, or else moves on to a compaction, a request or the end. */
export function passCheckpoint(drive: Drive, state: OperationState<"checkpoint">): Promise<unknown> {
  if (state.next === "finish" && !hasMoreToDo(drive.lane)) return finishRun(drive);
  return drive.advance("checkpoint", (tx) => {
    const due = dueInput(tx.lane);
    const needsAssistant = state.next === "assistant" || due.some((item) => needsAnswer(tx, item));
    // Checked before any input is placed, so that input which will get no answer stays queued.
    const limit = needsAssistant && limitFailure(tx.lane);
    if (limit) {
      endOperation(tx, limit);
    } else if (due.length > 0) {
      placeItems(tx, due);
      const steered =
        tx.operation.state.turn.steered || due.some(({ kind }) => kind === "steer") || undefined;
      tx.enter(
        { at: "checkpoint", next: needsAssistant ? "assistant" : "finish" },
        { turn: { ...state.turn, steered } },
      );
    } else if (needsAssistant) {
      prepareRequest(tx);
    }
  });
}

function dueInput({ state: { inbox, operation } }: LaneKernel): InboxItem[] {
  return operation?.state.at === "checkpoint"
    ? dueAtCheckpoint(inbox, operation.meta.settings, operation.state)
    : [];
}

/** A run that has its answer and is at a limit leaves sent messages to the run that its end starts for them. */
function hasMoreToDo(lane: LaneKernel): boolean {
  const due = dueInput(lane);
  return due.some(({ sendId }) => sendId === undefined) || (due.length > 0 && !limitFailure(lane));
}

/** How a run ends if a limit keeps it from making another request. */
export function limitFailure(lane: LaneKernel, tx?: Transaction): Ending | undefined {
  const operationOf = (of: LaneKernel) => (tx?.on(of) ?? of).state.operation as Operation;
  const run = operationOf(lane);
  const ancestors = ancestorsOf(lane).map((above) => operationOf(above.lane));
  const limit = reachedLimit(run, ancestors);
  if (limit) return failure("limit_reached", `The run reached its limit of ${limit}. Prompt again to go on.`);
  // Acceptance refuses this, but a deploy or a subagent can still bring a capped run a model with no price.
  for (const { meta } of [run, ...ancestors]) {
    const { limits } = meta.settings;
    const model =
      limits.maxCostUsd === undefined ? undefined : lane.hub.findModel(configurationOf(lane).model);
    const problem = model && unenforceableCap(limits, model);
    if (problem) return failure("configuration_error", problem);
  }
  return undefined;
}

/** Whether an item, once placed, ends the context with something for the model to answer. */
function needsAnswer(tx: Transaction, { kind, body, entryId }: InboxItem): boolean {
  if (kind !== "write") return true;
  const entry = { ...body, id: entryId, parentId: tx.state.tipId, timestamp: tx.now, seq: 0 };
  try {
    const last = entryMessages(entry, tx.lane.hub.config.projectors).at(-1);
    return last?.role === "user" && !isBlank(last);
  } catch {
    // Preparing the request meets the same throw, and fails the run with it.
    return true;
  }
}

function prepareRequest(tx: Transaction): void {
  const capture = captureOf(tx.lane);
  const model = tx.lane.hub.findModel(capture.model);
  // The model went away since dispatch looked. The next round suspends.
  if (!model) return;
  tx.amend({ capture });
  try {
    if (!beginCompaction(tx, "threshold", model)) tx.enter({ at: "assistant.ready", attempt: 1 });
  } catch (error) {
    endOperation(tx, callbackFailure("An entry projector", error));
  }
}

/**
 * Enters `summary.deciding`, if a compaction is due and can gain something. Each reason gets one try between two
 * good responses, so none can loop.
 * @throws Whatever an entry projector throws.
 */
export function beginCompaction(tx: Transaction, reason: "threshold" | "overflow", model: Model): boolean {
  const { lane } = tx;
  const { meta, state } = tx.operation;
  const settings = meta.settings.compaction;
  if (!settings.enabled || (reason === "overflow" ? state.turn.overflowed : state.turn.compacted))
    return false;
  const tokensBefore = providerContextOf(lane, model).estimateTokens();
  if (reason === "threshold" && !overThreshold(tokensBefore, settings, model.contextWindow)) return false;
  const keepFrom = planCompaction(
    lane.transcript,
    lane.hub.config.projectors,
    reason,
    settings,
    model.contextWindow,
  );
  if (keepFrom === undefined) return false;
  const turn = { ...state.turn, compacted: true, overflowed: reason === "overflow" || undefined };
  tx.enter(
    { at: "summary.deciding", task: { goal: { kind: "compaction", reason, keepFrom, tokensBefore } } },
    { turn },
  );
  tx.emit({ type: "compaction_start", reason });
  return true;
}

/** How a run ends when a callback among the options throws. */
export function callbackFailure(what: string, error: unknown): Ending {
  return failure("configuration_error", `${what} failed: ${errorMessage(error)}`);
}

async function finishRun(drive: Drive): Promise<void> {
  const finalMessage = lastResponse({ lane: drive.lane, placed: [], operation: drive.operation });
  const output = await checkOutput(drive, finalMessage);
  const followUps = output.ok ? await collectMessages(drive, "before_run_end", { finalMessage }) : [];
  await drive.advance("finish", (tx) => {
    const { tally } = tx.operation.state;
    if (followUps.length > 0) {
      for (const message of followUps) tx.place({ type: "message", message });
      tx.enter({ at: "checkpoint", next: "assistant" });
    } else if (hasMoreToDo(tx.lane)) {
      // Input arrived meanwhile. The next round places it.
    } else if (output.ok) {
      endOperation(tx, { kind: "completed", output: output.value });
    } else if (tally.reminders < MAX_REMINDERS) {
      tx.place({ type: "message", message: toMessage(outputReminder(output.error), tx.now) });
      tx.enter(
        { at: "checkpoint", next: "assistant" },
        { tally: { ...tally, reminders: tally.reminders + 1 } },
      );
    } else {
      endOperation(
        tx,
        failure("invalid_output", `The answer does not match the output schema. ${output.error}`),
      );
    }
  });
}

async function collectMessages<Name extends "before_run" | "before_run_end">(
  drive: Drive,
  name: Name,
  event: Parameters<typeof runHook<Name>>[2],
): Promise<Message[]> {
  const collected: Message[] = [];
  await runHook(drive, name, event, (same, { messages = [] }) => {
    collected.push(...toMessages(messages, drive.hub.clock.now()));
    return same;
  });
  return collected;
}
