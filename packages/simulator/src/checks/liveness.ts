// Once faults have stopped, work gets done. A write is not progress, and nor is a request: only something that has
// come from outside and been taken in, or the beginning or end of an operation.
import type { Write } from "@keelson/session";
import type { Change } from "../session/records.ts";
import type { Run } from "../session/run.ts";
import { hasCompleted } from "./witness.ts";

/** A search for a history that a provider takes, on each of several lanes. */
const MOST_REQUESTS = 150;
/** Frames, memos, and a question to a quota by each lane that waits. */
const MOST_COMMITS = 100;

/** Call it for each commit. */
export function checkProgress(
  { world, witness, disk }: Run,
  writes: readonly Write[],
  changes: readonly Change[],
) {
  const { progress } = witness;
  const hasMoved = !world.calm || writes.some(addsToHistory) || changes.some(isProgress);
  // A reply buys time, since a quota can hold each request of a search for a minute. Their number is bounded instead.
  const hasReply = writes.some((write) => write.type === "usage" && write.row.model);
  if (hasMoved || hasReply) {
    witness.progress = { at: world.now, commits: 0, requests: hasMoved ? 0 : progress.requests + 1 };
  } else {
    progress.commits++;
  }
  const holds = progress.commits <= MOST_COMMITS && progress.requests <= MOST_REQUESTS;
  world.check("a run that writes gets somewhere", holds, () => describeOpen(disk));
}

/** Call it whenever time has passed. @param allowedMs The longest that anything may rightly wait. */
export function checkDeadline({ world, witness, disk }: Run, allowedMs: number) {
  const states = [...disk.records.all("op.state").values()];
  // A bare harness leaves a run whose turn at a quota has come until it is resumed, and those behind it wait too.
  const awaitsResume = states.some(
    (state) => "notBefore" in state && state.quota && state.notBefore < world.now,
  );
  if (!world.calm || states.length === 0 || awaitsResume) witness.progress.at = world.now;
  else
    world.check("due work is done in time", world.now - witness.progress.at <= allowedMs, () =>
      describeOpen(disk),
    );
}

function addsToHistory(write: Write) {
  if (write.type !== "entry" || write.entry.type !== "message") return false;
  const { message } = write.entry;
  return message.role !== "assistant" || hasCompleted(message);
}

function isProgress({ name, key, before, after }: Change) {
  if (name === "op.call") return before?.status !== after?.status;
  if (name === "op.memo") return !before && key.includes("/ended/");
  if (name !== "op.state") return name === "op.meta" || name === "signal";
  if (before && after && "task" in before && "task" in after)
    return (after.task.partial?.chars ?? 0) > (before.task.partial?.chars ?? 0);
  // A provider that is still at work on a deferred response has been asked, which is all that can be done.
  return before?.at === "deferred.effect_pending" && after?.at === "deferred.suspended";
}

function describeOpen({ records }: Run["disk"]) {
  return [...records.all("op.state")].map(([runId, { at }]) => `${runId} is at ${at}`).join(", ");
}
