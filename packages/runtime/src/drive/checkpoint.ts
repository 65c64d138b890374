import {
  addMessages,
  charge,
  type Draft,
  finishRun,
  isReadyToFinish,
  lastResponse,
  passCheckpoint,
} from "@keelson/core/internal";
import { type Entry, type Message, toMessages } from "@keelson/session";
import type { HookMap } from "../hooks.ts";
import type { Drive } from "./drive.ts";
import { checkOutput } from "./output.ts";
import { askAhead } from "./prompt.ts";
import { checkReport } from "./report.ts";
import { runHook } from "./run-hook.ts";
import type { Preparation, Step } from "./step.ts";

/** `starting`: a crash before the commit runs the hook again, and one after it cannot. */
export function* prepareStart(drive: Drive, { lane, state, operation }: Draft): Preparation<Step> {
  let from = lane.transcript.length - (operation.meta.promptEntryIds?.length ?? 0);
  // A prompt that a hook stopped is still in the history, and this run would send it.
  if (state.lastResult?.error?.code === "hook_failed")
    from = Math.min(from, lane.transcript.findLastIndex(isAnswerOrResult) + 1);
  const prompt = lane.transcript
    .slice(from)
    .flatMap((entry) => (entry.type === "message" ? entry.message : []));
  const { resources } = drive.shared.config;
  const added = yield* collectMessages(drive, "before_run", { prompt: Object.freeze(prompt), resources });
  if (added.length === 0 && drive.isOpen) yield* askAhead(drive);
  return { name: "start", plan: (tx) => addMessages(tx, added) };
}

/** `checkpoint`: a run that has its answer has it checked, and asks `before_run_end`. Any other goes on. */
export function* prepareCheckpoint(drive: Drive, draft: Draft): Preparation<Step> {
  if (!isReadyToFinish(draft)) return { name: "checkpoint", plan: passCheckpoint };
  const finalMessage = lastResponse(draft);
  const output = yield* checkOutput(drive, finalMessage);
  const added = output.ok ? yield* collectMessages(drive, "before_run_end", { finalMessage }) : [];
  if (added.length > 0) return { name: "finish", plan: (tx) => addMessages(tx, added) };
  if (!output.ok || !draft.operation.meta.background)
    return { name: "finish", plan: (tx) => finishRun(tx, output) };
  const { content, isError, usage } = yield* checkReport(drive, draft, output.value);
  return {
    name: "finish",
    plan(tx) {
      if (usage) charge(tx, { source: "tool", usage });
      finishRun(tx, output, { content, isError });
    },
  };
}

function isAnswerOrResult(entry: Entry): boolean {
  return entry.type === "message" && entry.message.role !== "user";
}

function* collectMessages<Name extends "before_run" | "before_run_end">(
  drive: Drive,
  name: Name,
  event: HookMap[Name]["event"],
): Preparation<Message[]> {
  const collected: Message[] = [];
  yield* runHook(drive, name, event, (same, { messages = [] }) => {
    collected.push(...toMessages(messages, drive.shared.clock.now()));
    return same;
  });
  return collected;
}
