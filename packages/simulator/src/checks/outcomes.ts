// What is stored of a response is what the provider gave, and an operation's outcome agrees with what happened to it.
import type { OperationMeta, StoredResult } from "@keelson/core/internal";
import { messageText, type NewEntry } from "@keelson/session";
import { marksIn, tokenOf, wordsOf } from "../application/marks.ts";
import type { Change } from "../session/records.ts";
import type { Run } from "../session/run.ts";
import { type Process, STORE_NAME } from "../world/process.ts";
import { hasCause, isOverdue } from "./causes.ts";
import { checkEndGuards, leaveOf } from "./guards.ts";
import { viewAt } from "./view.ts";
import { hasCompleted, isAnswer } from "./witness.ts";

export function checkResponse(run: Run, owner: Process, entry: NewEntry) {
  if (entry.type !== "message" || entry.message.role !== "assistant" || !hasCompleted(entry.message)) return;
  const { world, witness } = run;
  const { message } = entry;
  const runId = witness.placedBy.get(entry.id) ?? "";
  const { cacheRead: bill } = message.usage;
  const asked = witness.requestsOf(runId).find(({ reply }) => reply?.message.usage.cacheRead === bill);
  const given = leaveOf(run, owner, "after_response", runId)?.answer?.message ?? asked?.reply?.message;
  const holds =
    given &&
    asked &&
    isAnswer(asked.reply) &&
    message.model === asked.model &&
    message.stopReason === given.stopReason &&
    String(marksIn(wordsOf(message))) === String(marksIn(wordsOf(given)));
  world.check("a response is stored as it was given", holds, () => `${runId} stores ${wordsOf(message)}`);
}

export function checkOutcome(run: Run, owner: Process, result: StoredResult, changes: readonly Change[]) {
  const { runId, kind, error, operation } = result;
  run.world.check("a failure of the store is no outcome", !error?.message.includes(STORE_NAME), runId);
  const ended = changes.filter(({ key }) => key === runId);
  const meta = ended.flatMap((change) => (change.name === "op.meta" && change.before) || [])[0];
  const state = ended.flatMap((change) => (change.name === "op.state" && change.before) || []).at(-1);
  // One that begins and ends in one commit has done nothing.
  if (!meta || !state) return;
  const wasStopped = state.control.status !== "running" || result.drained !== undefined;
  checkEndGuards(run, owner, result, wasStopped);
  const agrees = {
    completed: () => !wasStopped && (operation !== "run" || hasItsAnswer(run, result, meta)),
    failed: () => (wasStopped ? isOverdue(run, result, meta) : hasCause(run, owner, result, meta, state.at)),
    aborted: () => wasStopped,
    declined: () => operation !== "run",
  }[kind]();
  const detail = `${runId} ends ${kind}: ${error?.code} ${error?.message}`;
  run.world.check("an outcome agrees with what happened", agrees && (kind === "failed") === !!error, detail);
}

/** The run's last response is an answer, or one whose tools all ended the run, and no message came after it. */
function hasItsAnswer(run: Run, { runId, tipId, finalEntryId, output }: StoredResult, meta: OperationMeta) {
  const { witness, promises } = run;
  const view = viewAt(run, tipId);
  const at = view.findLastIndex(({ message }) => message?.role === "assistant");
  const { entry, message } = view[at] ?? {};
  if (!entry || message?.role !== "assistant" || witness.placedBy.get(entry.id) !== runId) return false;
  const rest = view.slice(at + 1);
  const ending = rest.filter((item) => witness.endsOf(item.entry.id).some(({ terminates }) => terminates));
  // What the application appends is nobody's, and can be placed as the run ends.
  const isUnanswered = rest.some((item) => {
    const token = item.message?.role === "user" ? tokenOf(messageText(item.message)) : undefined;
    return token === "" || promises.senders.has(token ?? "");
  });
  return (
    entry.id === finalEntryId &&
    ending.length === message.content.filter(({ type }) => type === "toolCall").length &&
    !isUnanswered &&
    (meta.outputSchema ? JSON.stringify(output) === messageText(message) : output === undefined)
  );
}
