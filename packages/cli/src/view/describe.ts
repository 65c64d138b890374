import type {
  ActionInfo,
  HarnessEvent,
  JsonObject,
  Message,
  OperationResult,
  SetAside,
  Suspension,
  Usage,
} from "keelson";
import type { Status } from "keelson/read";
import { oneLine, safeJson } from "../text.ts";

/** How much of a text a line of progress shows. */
export const BRIEF_CHARS = 160;

/** A number with its noun. */
export function count(number: number, noun: string): string {
  return `${number.toLocaleString("en-US")} ${noun}${number === 1 ? "" : "s"}`;
}

/** An instant, in local time. */
export function describeTime(unixMs: number): string {
  // Sweden writes dates as ISO 8601 does.
  return new Date(unixMs).toLocaleString("sv-SE");
}

/** The text of a message, with a mark for each image and file. */
export function describeContent({ content }: { readonly content: Readonly<Message["content"]> }): string {
  if (typeof content === "string") return content;
  return content
    .flatMap((block) => {
      if (block.type === "text") return block.text;
      if (block.type === "image") return `[${block.mimeType}]`;
      if (block.type !== "file") return [];
      const name = block.filename ? ` ${safeJson(block.filename)}` : "";
      return `[${oneLine(block.mimeType + name, BRIEF_CHARS)}]`;
    })
    .join("\n");
}

/** Whose a message is. A background subagent's report has the user's role, and must not pass for the user's words. */
export function authorOf(message: Message, actor?: string): string {
  if (message.role !== "user") return message.role;
  if (message.subagent) return oneLine(`subagent ${message.subagent.name}`);
  return actor === undefined ? message.role : oneLine(`user ${actor}`);
}

/** A tool call on one line. */
export function describeCall(toolName: string, args: JsonObject, maxLength?: number): string {
  return oneLine(`${toolName} ${safeJson(args)}`, maxLength);
}

/** Tokens, and their cost if they have one. */
export function describeUsage(tokens: Usage["totalTokens"], costUsd: number): string {
  return count(tokens, "token") + (costUsd > 0 ? `, $${costUsd.toFixed(4)}` : "");
}

/** A reader cannot tell whether a process is driving a run, so one word stands for both. */
export function describeStatus(status: Status): string {
  return status === "resumable" ? "unfinished" : status.replace("_", " ");
}

/** When and why a host has set a session aside. */
export function describeSetAside({ at, reason }: SetAside): string {
  return oneLine(`Set aside at ${describeTime(at)}. ${reason}`);
}

/** The result of the operation that an event ends, if it ends one. */
export function resultOf(event: HarnessEvent): OperationResult | undefined {
  return event.type !== "tool_end" && "result" in event ? event.result : undefined;
}

/** How an operation ended. */
export function describeResult({ operation, kind, error }: OperationResult): string {
  const ending = kind === "aborted" || kind === "declined" ? `was ${kind}` : kind;
  return `The ${operation} ${ending}${error ? ` (${error.code}): ${oneLine(error.message)}` : "."}`;
}

/** Whether a run completed with an answer that stopped at the model's output limit. */
export function wasCut({ kind, finalMessage }: OperationResult): boolean {
  return kind === "completed" && finalMessage?.stopReason === "length";
}

/** An attempt's number, and the last one's while that bounds it. */
export function describeAttempt({ attempt, maxAttempts }: { attempt: number; maxAttempts: number }): string {
  return attempt > maxAttempts ? `${attempt}` : `${attempt} of ${maxAttempts}`;
}

/** What an open operation waits for. */
export function describeSuspension(suspension: Suspension): string {
  switch (suspension.reason) {
    case "approval":
      return `The run waits for approval of ${count(suspension.approvals.length, "call")}.`;
    case "retry":
      return suspension.giveUpAt === undefined
        ? `The provider asked to wait until ${describeTime(suspension.nextAttemptAt)}.`
        : `The provider is down or busy, so the run waits until ${describeTime(suspension.nextAttemptAt)}. It gives up at ${describeTime(suspension.giveUpAt)}.`;
    case "waiting":
      return "The run is waiting.";
    case "deferred":
      return "The provider is still working on the answer.";
    case "missing_identities": {
      const { model, tools } = suspension.missing;
      const names = [...(model ? [`the model ${model}`] : []), ...tools.map((name) => `the tool ${name}`)];
      return `The run needs ${names.join(" and ")}, which this agent does not have.`;
    }
  }
}

/** The step that a manual drive is parked before. */
export function describeAction(action: ActionInfo): string {
  switch (action.kind) {
    case "transition":
      return `commit ${action.name}, from ${action.at}`;
    case "hook":
      return `run the hook ${action.name}`;
    case "request":
      return `ask ${action.model} for a ${action.purpose.replace("_", " ")}`;
    case "tool":
      return `run ${describeCall(action.toolName, action.args)}`;
    case "timer":
      return `wait until ${describeTime(action.until)}`;
  }
}
