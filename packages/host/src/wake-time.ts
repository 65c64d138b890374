import type { OperationSnapshot, Suspension } from "@keelson/core";
import type { AgentHarness, AgentLane, LaneInfo } from "@keelson/runtime";
import type { DeferredHandle } from "@keelson/session";
import { earliest } from "./timing.ts";

/** The wait between polls of a deferred response whose provider names none. */
const DEFAULT_POLL_MS = 30_000;
/** The shortest wait for a time that a drive has already seen pass, so that nothing can make the host spin. */
const MIN_WAIT_MS = 1000;

/** The lane's open operation, in full. */
export async function operationOf(lane: AgentLane): Promise<OperationSnapshot | null> {
  const watch = await lane.watch();
  watch.unsubscribe();
  return watch.snapshot.operation;
}

/**
 * When time alone can next move a suspended run. A suspension names one reason, and a run with subagents can have
 * several, so every lane that works for it is asked too.
 */
export async function wakeTime(
  harness: AgentHarness,
  lane: string,
  suspension: Suspension | undefined,
  { drivenAt, now }: { readonly drivenAt: number; readonly now: number },
): Promise<number | undefined> {
  const pollAt = (handle: DeferredHandle) =>
    now + Math.max(handle.pollAfterMs ?? DEFAULT_POLL_MS, MIN_WAIT_MS);
  const times: (number | undefined)[] = [];
  if (suspension?.reason === "deferred") times.push(pollAt(suspension.handle));
  if (suspension?.reason === "approval") times.push(...suspension.approvals.map((call) => call.expiresAt));
  if (suspension?.reason === "retry") {
    times.push(suspension.nextAttemptAt > drivenAt ? suspension.nextAttemptAt : now + MIN_WAIT_MS);
  }
  for (const name of familyOf(lane, await harness.lanes())) {
    const operation = await operationOf(await harness.lane(name));
    if (!operation) continue;
    times.push(operation.retry?.nextAttemptAt, operation.deferred && pollAt(operation.deferred.handle));
    times.push(...operation.approvals.map((call) => call.expiresAt));
  }
  // What was due before the drive and is still there waits for something other than time.
  return earliest(times.filter((time) => time !== undefined && time > drivenAt));
}

function familyOf(root: string, lanes: readonly LaneInfo[]): string[] {
  const children = lanes.filter(({ operation }) => operation?.parent?.lane === root);
  return [root, ...children.flatMap(({ name }) => familyOf(name, lanes))];
}
