// What a run waits for, and what a person can do about it. Every command that shows a wait words it here.
import type { Schedule, Timer } from "@keelson/core";
import { MAIN_LANE, type Question, type Wait } from "keelson";
import { commandLine, type SessionRef } from "../command-line.ts";
import { oneLine, safeJson } from "../text.ts";
import { describeAttempt, describeCall, describeTime } from "./describe.ts";

/** Whether a wait gets a line of its own. Those for a provider or a subagent are told of in other ways. */
export function isListed({ kind }: Wait): boolean {
  return kind !== "retry" && kind !== "deferred" && kind !== "child";
}

/** The call that is asked about. Its arguments are never cut, since they are what gets answered. */
export function describeQuestion(question: Question): string {
  const { toolName, args, until } = question;
  const editError = question.kind === "approval" && question.editError;
  return (
    describeCall(toolName, args) +
    (until ? ` (expires ${describeTime(until)})` : "") +
    (editError ? ` (the last edit was refused: ${oneLine(editError)})` : "")
  );
}

/** A wait on one line. A question's has its id, and leaves the call to `describeQuestion`. */
export function describeWait(wait: Wait): string {
  const { lane = MAIN_LANE } = wait;
  return oneLine(lane === MAIN_LANE ? awaited(wait) : `${awaited(wait)}, on lane ${lane}`);
}

function awaited(wait: Wait): string {
  const until = wait.until === undefined ? "" : ` until ${describeTime(wait.until)}`;
  switch (wait.kind) {
    case "approval":
      return `waiting for approval ${wait.invocationId}`;
    case "external":
      return `waiting for the result of ${wait.invocationId}`;
    case "signal":
      return `waiting for the signal ${safeJson(wait.name)}${until}`;
    case "sleep":
      return `sleeping (${safeJson(wait.name)})${until}`;
    case "retry":
      return `attempt ${describeAttempt(wait)} is due at ${describeTime(wait.until)}`;
    case "quota":
      return `waiting for the quota ${safeJson(wait.key)}${until}`;
    case "deferred":
      return "waiting for a deferred answer";
    case "child":
      return `waiting for a subagent${until}`;
  }
}

/** A schedule on one line, without its message. */
export function describeSchedule({
  name,
  cron,
  timezone,
  at,
}: Pick<Schedule, "name" | "cron" | "timezone" | "at">): string {
  return oneLine(`schedule ${safeJson(name)} (${cron}, ${timezone}) is next due at ${describeTime(at)}`);
}

/** A delayed message or a schedule on one line, without its message. */
export function describeTimer(timer: Timer): string {
  if (timer.kind === "schedule") return describeSchedule(timer);
  return oneLine(`message ${timer.entryId} is due at ${describeTime(timer.at)}`);
}

/** The commands that end a wait, to paste. None has a placeholder, which could be pasted as an answer. */
export function waitAdvice(wait: Wait, ref: SessionRef): string[] {
  switch (wait.kind) {
    case "approval":
      return ["approve", "deny"].map((verb) => commandLine([verb, wait.invocationId], ref));
    case "external":
      return [`To answer, add the result to: ${commandLine(["resolve", wait.invocationId], ref)}`];
    case "signal":
      return [`To send it, add any value as JSON to: ${commandLine(["signal", wait.name], ref)}`];
    default:
      return [];
  }
}
