import { isQuestion } from "@keelson/core/internal";
import {
  type AssistantMessage,
  type Entry,
  type LaneSnapshot,
  type ModelIdentity,
  modelName,
  type ToolResultMessage,
  type Wait,
} from "keelson";
import type { Style } from "../output.ts";
import { oneLine, safeJson } from "../text.ts";
import {
  authorOf,
  BRIEF_CHARS,
  count,
  describeCall,
  describeContent,
  describeResult,
  describeTime,
} from "./describe.ts";
import { describeQuestion, describeTimer, describeWait } from "./waits.ts";

/** A line to print. */
export type Line = readonly [text: string, style?: Style];

/** How many lines of a tool's result are shown, unless all are asked for. */
const RESULT_LINES = 5;

/**
 * An entry as a heading over indented text, so that no text can pass for a heading.
 * @param usual The lane's model. A response of any other is marked with its name.
 */
export function entryLines(entry: Entry, usual: ModelIdentity | undefined, whole = false): Line[] {
  switch (entry.type) {
    case "compaction":
      return [
        [`summary of ${count(entry.tokensBefore, "earlier token")}`, "yellow"],
        ...indent(entry.summary),
      ];
    case "branch_summary":
      return [["summary of another branch", "yellow"], ...indent(entry.summary)];
    case "custom":
      return [[`custom ${oneLine(entry.customType)}`, "dim"]];
    case "message": {
      const { message, approval, external } = entry;
      if (message.role === "user")
        return [[authorOf(message, entry.actor), "cyan"], ...indent(describeContent(message))];
      if (message.role === "assistant") return responseLines(message, usual, whole);
      const remarks = [
        approval && `${approval.decision}${approval.by ? ` by ${approval.by}` : ""}`,
        // The call above it has the model's own arguments.
        approval?.args && `edited to ${safeJson(approval.args)}`,
        external?.by && `resolved by ${external.by}`,
      ];
      return resultLines(message, whole, remarks.filter(Boolean).join(", "));
    }
  }
}

/** What a lane is doing or how its last operation went wrong, and the messages that it has yet to take. */
export function* stateLines(snapshot: LaneSnapshot): Iterable<Line> {
  const { operation, queues, background = [], timers = [], lastResult, configuration } = snapshot;
  if (operation) {
    const { streamingMessage, finishedTools, runningTools, waits } = operation;
    if (streamingMessage) yield* responseLines(streamingMessage, configuration.model, false);
    for (const { result } of finishedTools) yield* resultLines(result, false);
    for (const { invocationId, toolName, args, partialResult } of runningTools) {
      if (waits.some((wait) => wait.kind === "external" && wait.invocationId === invocationId)) continue;
      yield [`started ${describeCall(toolName, args, BRIEF_CHARS)}`, "yellow"];
      if (partialResult) yield* excerpt(describeContent(partialResult));
    }
    yield* waits.flatMap(waitLines);
  } else if (lastResult && lastResult.kind !== "completed") {
    yield [describeResult(lastResult), "red"];
  }
  for (const { name, lane, task, startedAt } of background) {
    yield [
      oneLine(`subagent ${name} is in the background since ${describeTime(startedAt)}, on lane ${lane}`),
      "yellow",
    ];
    yield* excerpt(task);
  }
  for (const [queue, items] of Object.entries(queues)) {
    for (const { entryId, message, actor } of items)
      yield* [
        [oneLine(`queued (${queue}) ${entryId}, from ${authorOf(message, actor)}`), "cyan"],
        ...indent(describeContent(message)),
      ];
  }
  for (const timer of timers)
    yield* [[describeTimer(timer), "cyan"], ...indent(describeContent(timer.message))];
  if (snapshot.timersLeftOut) yield [`later delayed messages: ${snapshot.timersLeftOut}`, "cyan"];
}

/** A wait, with the call that it asks about. */
export function waitLines(wait: Wait): Line[] {
  return [[describeWait(wait), "yellow"], ...(isQuestion(wait) ? indent(describeQuestion(wait)) : [])];
}

function responseLines(message: AssistantMessage, usual: ModelIdentity | undefined, whole: boolean): Line[] {
  const notes: Partial<Record<AssistantMessage["stopReason"], string>> = {
    error: `failed: ${message.errorMessage ?? "no reason was given"}`,
    aborted: "aborted",
    length: "cut at the output limit",
    pending: "so far",
    deferred: "deferred",
  };
  const model = modelName({ provider: message.provider, modelId: message.model });
  const isUnusual = usual?.provider && model !== modelName(usual);
  const remark = [isUnusual && model, notes[message.stopReason]].filter(Boolean).join(", ");
  const body = message.content.flatMap((block): Line[] => {
    if (block.type === "text") return indent(block.text);
    if (block.type === "thinking") return whole ? indent(block.thinking, "dim") : [];
    return indent(`→ ${describeCall(block.name, block.arguments, whole ? undefined : BRIEF_CHARS)}`, "dim");
  });
  return [[oneLine(`assistant${remark ? ` (${remark})` : ""}`), "bold"], ...body];
}

function resultLines(result: ToolResultMessage, whole: boolean, answered?: string): Line[] {
  const remarks = [result.isError && "error", answered].filter(Boolean).join(", ");
  const heading = oneLine(`tool ${result.toolName}${remarks && ` (${remarks})`}`);
  const text = describeContent(result);
  return [[heading, result.isError ? "red" : "dim"], ...(whole ? indent(text, "dim") : excerpt(text))];
}

function excerpt(text: string): Line[] {
  const lines = indent(text, "dim");
  const shown = lines
    .slice(0, RESULT_LINES)
    .map(
      ([line, style]): Line => [line.length > BRIEF_CHARS ? `${line.slice(0, BRIEF_CHARS)}…` : line, style],
    );
  const hidden = lines.length - shown.length;
  return hidden > 0 ? [...shown, [`  … ${count(hidden, "more line")}`, "dim"]] : shown;
}

function indent(text: string, style?: Style): Line[] {
  return text.trim() === ""
    ? []
    : text
        .trimEnd()
        .split("\n")
        .map((line) => [`  ${line}`, style]);
}
