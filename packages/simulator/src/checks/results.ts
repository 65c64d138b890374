// A result tells the truth. It is what its tool or subagent gave, as `after_tool` left it, or else one of Keelson's own
// three: the tool did not run, its outcome is unknown, or its result was withheld. Each of those needs a cause.
import type { StoredResult } from "@keelson/core/internal";
import { messageText, type ToolResultMessage, type UserMessage } from "@keelson/session";
import { marksIn } from "../application/marks.ts";
import type { Run } from "../session/run.ts";
import { type Process, STORE_NAME } from "../world/process.ts";
import { ancestry, type Item, viewAt } from "./view.ts";
import type { HookCall, Told } from "./witness.ts";

const NOT_RUN = "The tool did not run";
const UNKNOWN = "The outcome of this call is unknown";
const WITHHELD = "The tool did run, but its result was withheld";

/** Checks a result as it enters the history. */
export function checkToolResult(run: Run, owner: Process, id: string, message: ToolResultMessage) {
  const { world, witness, invocations, disk } = run;
  const { toolName, isError } = message;
  const text = messageText(message);
  const check = (holds: unknown) =>
    world.check("a tool's result is true", holds, () => `${toolName} ${id} says: ${text.slice(0, 100)}`);
  // A tool that is thrown such an error passes it on as its own.
  world.check("a failure of the store is no outcome", !text.includes(STORE_NAME), `${toolName} ${id}`);
  if (toolName === "ask") {
    // A hook may withhold a result, but nothing may say that none came.
    const isResolved = disk.records.all("resolved").has(id);
    const holds = isResolved ? !/before its result came|interrupted the wait/.test(text) : isError;
    world.check("the first result stands", holds, `${id} says: ${text.slice(0, 80)}`);
  }

  const checks = witness.hookCalls("after_tool", id);
  // A wait gives its subagent's report, which may be what was withheld. That is checked when the hook is shown it.
  const isReport = toolName === "wait_for_subagent" && checks.some((call) => leftBy(call)?.text === text);
  if (text.startsWith(NOT_RUN)) {
    const hasRun = invocations.has(id) || disk.records.all("admission").has(id);
    check(isError && !hasRun && hadReasonNotToRun(run, id, text));
  } else if (text.startsWith(UNKNOWN)) {
    check(isError && !witness.endsOf(id).some((end) => end.owner === owner && !end.wasLate));
  } else if (text.startsWith(WITHHELD) && !isReport) {
    // A process that lacks an external tool cannot check its result.
    check(isError && (checks.some(mayHaveFailed) || toolName === "ask"));
  } else if (text.includes("takes no files")) {
    check(isError && witness.endsOf(id).some(({ hasFile }) => hasFile));
  } else if (witness.hooks.has("after_tool")) {
    const holds = checks.some((call) => leftBy(call)?.text === text && leftBy(call)?.isError === isError);
    world.check(
      "a result is what after_tool left",
      holds,
      () => `${toolName} ${id} says: ${text.slice(0, 100)}`,
    );
  } else {
    checkGiven(run, id, toolName, callOf(run, id)?.arguments.id, { text, isError });
  }
}

/** Checks what a call has given, before any hook has changed it. @param subject The `id` among its arguments. */
export function checkGiven(run: Run, id: string, toolName: string, subject: unknown, told: Told) {
  const { world, witness, disk } = run;
  const { text, isError } = told;
  const detail = () => `${toolName} ${id} ${isError ? "fails" : "succeeds"} with: ${text.slice(0, 100)}`;
  const check = (holds: unknown) => world.check("a tool's result is true", holds, detail);
  const child = disk.records.all("result").get(toolName === "wait_for_subagent" ? String(subject) : id);
  if (toolName === "ask") {
    check(!isError && text !== "");
  } else if (toolName === "background_child") {
    check(isError || disk.records.all("admission").has(id));
  } else if (toolName === "stop_subagent") {
    const stopped = disk.records.all("result").get(String(subject));
    check(isError || (stopped && (stopped.kind === "aborted") === text.includes("is stopped")));
  } else if (/child$|^wait_for/.test(toolName)) {
    // A call can fail by itself: the subagent cannot start, or it is not this call's to wait for.
    const tellsNothing = marksIn(text).length === 0 && !text.startsWith(WITHHELD);
    const isOwnError = isError && tellsNothing && (!child || toolName === "wait_for_subagent");
    world.check(
      "a parent hears how its subagent ended",
      isOwnError || (child && isReportOf(run, child, told)),
      detail,
    );
  } else if (toolName !== "list_subagents") {
    const isSame = (end: Told) =>
      text.includes(end.text) && marksOf(text) === marksOf(end.text) && isError === end.isError;
    check(witness.endsOf(id).some(isSame));
  }
}

/** Checks the message with which a background subagent ends. */
export function checkReport(run: Run, message: UserMessage) {
  const lane = message.subagent?.lane;
  if (!lane) return;
  const child = run.disk.records.all("result").get(lane.slice(lane.indexOf("/") + 1));
  const text = messageText(message);
  const holds = child && isReportOf(run, child, { text, isError: /^[^\n]*without success/.test(text) });
  run.world.check("a parent hears how its subagent ended", holds, () => `${child?.kind}, but: ${text}`);
}

function isReportOf(run: Run, child: StoredResult, { text, isError }: Told) {
  const isTold = (truth: Told | undefined) =>
    truth?.isError === isError && marksOf(truth.text) === marksOf(text);
  if (child.kind !== "completed") return isTold({ text: "", isError: true });
  if (!child.reportsTo || !run.witness.hooks.has("after_tool")) return isTold(answerOf(run, child.tipId));
  const checks = run.witness.hookCalls("after_tool", child.runId).filter(isOfReport);
  if (text.includes(WITHHELD)) return isError && checks.some(mayHaveFailed);
  const answer = answerOf(run, child.tipId);
  const wasShown = ({ event: { result } }: HookCall<"after_tool">) =>
    marksOf(messageText(result)) === marksOf(answer.text) && !!result.isError === answer.isError;
  return checks.some((call) => wasShown(call) && isTold(leftBy(call)));
}

/** The hook sees a background subagent's call twice: with its receipt, and with its report. */
export const isOfReport = ({ event }: HookCall<"after_tool">) =>
  event.toolName === "background_child" && !/^(Started|Nothing was started)/.test(messageText(event.result));

/** The answer of a run that has completed: its last response, or the results with which its tools ended it. */
function answerOf(run: Run, tipId: string | null): Told {
  const said = viewAt(run, tipId).flatMap(({ message }) =>
    message && message.role !== "user" ? message : [],
  );
  const closing = said.slice(said.findLastIndex(({ role }) => role === "assistant"));
  const isError = closing.some((each) =>
    each.role === "assistant" ? each.stopReason === "length" : each.isError,
  );
  return { text: closing.map(messageText).join(), isError };
}

/** Whether this is the result of a tool that asked to end the run. */
export function didTerminate({ witness }: Run, { entry, marks }: Item) {
  return witness
    .endsOf(entry.id)
    .some(({ terminates, text }) => terminates && marks.includes(marksIn(text)[0] ?? ""));
}

function leftBy({ state, event: { result }, answer }: HookCall<"after_tool">): Told | undefined {
  if (state !== "returned") return undefined;
  const { content = result.content, isError = !!result.isError } = answer ?? {};
  return { text: messageText({ content }), isError };
}

/** After an abort, a handler that is slow is abandoned. */
const mayHaveFailed = ({ state, event }: HookCall) => state !== "returned" || event.signal.aborted;

const marksOf = (text: string) => String(marksIn(text).filter((mark) => !mark.startsWith("task")));

/** The call that this entry answers. */
function callOf(run: Run, id: string) {
  let index = -1;
  for (const entry of ancestry(run, id)) {
    if (entry.type !== "message" || entry.message.role !== "assistant") index++;
    else return entry.message.content.filter((block) => block.type === "toolCall")[index];
  }
  return undefined;
}

/** Whether the reason that a result gives is so. A decision and an abort have checks of their own. */
function hadReasonNotToRun(run: Run, id: string, text: string) {
  const { witness } = run;
  const { name, arguments: args } = callOf(run, id) ?? {};
  if (text.includes("blocked"))
    return witness
      .hookCalls("before_tool", id)
      .some(({ state, answer }) => state === "failed" || answer?.block);
  if (text.includes("no tool named")) return name === "nonesuch" || witness.hasLackedTools;
  return !text.includes("arguments") || args?.forbidden;
}
