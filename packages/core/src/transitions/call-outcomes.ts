// The results that Keelson gives a call in its tool's place.
import { type ApprovalDecision, frozen, type ToolResultMessage } from "@keelson/session";
import type { OpenToolCall, ToolOutcome, ToolOutput } from "../state/tool-batch.ts";

/** An outcome that is one piece of text. */
export function textOutcome(text: string, isError: boolean): ToolOutcome {
  return frozen({ content: [{ type: "text", text }], isError });
}

/** The result of a call that did not run. */
export function notRun(why: string): ToolOutcome {
  return textOutcome(`The tool did not run. ${why}`, true);
}

/** The result of a call whose arguments its tool's schema refuses. */
export function invalidArguments(problems: string): ToolOutcome {
  return mistake(`Its arguments are not valid. ${problems}`);
}

/** The result of a call that an abort kept from starting. */
export const CANCELLED = notRun("The run was aborted before this call started.");

/** The result of a call whose own result did not pass `after_tool`. The hook's error could quote that, so it is left out. */
export const WITHHELD = textOutcome(
  "The tool did run, but its result was withheld, because a check of it failed. Do not repeat the call to get it.",
  true,
);

const UNKNOWN_LEAD = "The outcome of this call is unknown:";

/** Whether a result says that its call may or may not have had its effect. */
export function isUnknownOutcome({ isError, content: [first] }: ToolResultMessage): boolean {
  return isError && first?.type === "text" && first.text.startsWith(UNKNOWN_LEAD);
}

/** The result of a call that started, and may or may not have had its effect. */
export function unknownOutcome(why: string, checkpoint: ToolOutput | undefined): ToolOutcome {
  const text = `${UNKNOWN_LEAD} ${why}. It may or may not have taken effect, so check before you repeat it.`;
  if (!checkpoint) return textOutcome(text, true);
  const content = [{ type: "text", text: `${text} Its last checkpoint:\n` } as const, ...checkpoint.content];
  return { content, details: checkpoint.details, isError: true };
}

/** The result of an external call whose wait ended without one. Whoever was asked may have acted all the same. */
export function unresolved(end: "expired" | "interrupted" | "stopped"): ToolOutcome {
  const why = {
    expired: "it timed out before its result came",
    interrupted: "a new message, which comes next, interrupted the wait for its result",
    stopped: "the run was stopped before its result came",
  };
  return unknownOutcome(why[end], undefined);
}

/** The result of a call that never started, and that its batch will not start. */
export function refusal(call: OpenToolCall, approval: ApprovalDecision | undefined): ToolOutcome {
  if (approval?.decision === "expired") return notRun("Nobody approved the call in time.");
  if (approval?.decision === "denied")
    return notRun(`The call was denied${approval.reason ? `: ${approval.reason}` : "."}`);
  const why = call.status === "planned" ? call.refusal : undefined;
  if (why === "cut")
    return mistake("The output limit cut its arguments short. Call it again with less in one call.");
  if (why === "malformed") return mistake("Its arguments were not a whole JSON object. Call it again.");
  return mistake(
    `There is no tool named ${JSON.stringify(call.toolName)}. Use one of the tools that you were offered.`,
  );
}

function mistake(why: string): ToolOutcome {
  return { ...notRun(why), mistake: true };
}
