// The loop of a drive. It looks at the committed state, takes that state's step, and looks again.
import {
  type ClassifiedOperation,
  commitNavigation,
  dueAt,
  isOverdue,
  type OperationPhase,
  type RetryWait,
  recoverSummary,
  retryLeftMs,
  startRetry,
  suspendOperation,
  suspensionOf,
  waitsForQuota,
} from "@keelson/core/internal";
import { frozen } from "@keelson/session";
import { commit, commitDurably, waitForLine } from "../commit/committer.ts";
import { HookFailed } from "../errors.ts";
import { prepareCheckpoint, prepareStart } from "./checkpoint.ts";
import { timeOut, watchDeadline } from "./deadline.ts";
import { preparePoll } from "./deferred.ts";
import type { Drive } from "./drive.ts";
import { Interrupted } from "./effects.ts";
import { prepareRequest } from "./prompt.ts";
import { receiveResponse, settleOrphan } from "./receive.ts";
import { reconcile, stopAfterHook } from "./reconcile.ts";
import { runHook } from "./run-hook.ts";
import { prepareAndTake } from "./run-on.ts";
import { type Preparation, type Step, withEffects } from "./step.ts";
import { prepareSummary, readBranch, requestSummary } from "./summary.ts";
import { runBatch } from "./tools/batch.ts";

/** Drives an operation until it ends or suspends, and tells the observers. It never rejects. */
export async function runPass(drive: Drive): Promise<void> {
  const { lane, shared, context } = drive;
  try {
    // The job that installed the drive finishes first, and its listeners hear of it before any hook runs.
    await commit(lane, context, () => (lane.isShelved ? lane.unshelve(context) : undefined));
    await shared.bus.idle();
    watchDeadline(drive);
    const refusal = await askLeave(drive);
    if (refusal) lane.refusal = refusal;
    if (refusal && (await giveUp(drive))) return drive.fail(refusal.error);
    // Whoever resumes a run before its turn may have raised the limit. It keeps its place if it is held again.
    if (waitsForQuota(drive.operation)) await drive.take({ name: "retry", intends: true, plan: startRetry });

    while (!drive.outcome) {
      if (shared.stopped) return;
      try {
        if (drive.request) await receiveResponse(drive, drive.request);
        // An abort, a drain or a change of model came between a grant and its request.
        else if (drive.grant) await drive.takeGrant()?.giveBack();
        else if (drive.calls.length > 0) await runBatch(drive);
        else if (drive.cancelled) await reconcile(drive);
        // An abort is on the line. Once it is committed, the next round winds down.
        else if (drive.gateClosed) await waitForLine(lane, context);
        else if (isOverdue(drive.operation, shared.clock.now())) await timeOut(drive);
        else if (mustSuspend(drive)) await (sleepThroughCalls(drive) ?? suspend(drive));
        else if (!shared.draining || isFinishing(drive)) await step(drive);
        else if (await giveUp(drive)) return drive.fail(shared.draining);
      } catch (error) {
        if (error instanceof HookFailed) await stopAfterHook(drive, error);
        else if (!(error instanceof Interrupted)) throw error;
      }
    }
    await shared.sync(context);
    drive.report(drive.outcome);
  } catch (error) {
    drive.fail(shared.stopped ?? shared.fault(error, context));
  }
}

async function step(drive: Drive): Promise<void> {
  const draft = drive.lane.draft();
  const { state } = draft.operation;
  const take = (preparation: Preparation<Step>) => prepareAndTake(drive, preparation);
  switch (state.at) {
    case "starting":
      return take(prepareStart(drive, draft));
    case "checkpoint":
      return take(prepareCheckpoint(drive, draft));
    case "assistant.ready":
      return take(prepareRequest(drive, draft));
    // The loop has seen to any request that this drive intended, so this one is an orphan.
    case "assistant.effect_pending":
      return settleOrphan(drive, state.request);
    case "assistant.retry_wait":
    case "summary.retry_wait":
      return retryLeftMs(state, draft.now) > 0
        ? sleep(drive, state)
        : drive.take({ name: "retry", plan: startRetry });
    case "tools":
      return runBatch(drive);
    case "deferred.suspended":
    case "deferred.effect_pending":
      return take(preparePoll(drive, state));
    case "summary.deciding":
      return take(prepareSummary(drive, state.task));
    case "summary.ready":
      return requestSummary(drive, state);
    case "summary.effect_pending":
      return drive.take({ name: "recover", plan: recoverSummary });
    case "navigation.ready_to_commit": {
      const branch = await readBranch(drive, state.targetId);
      return drive.take({ name: "navigate", plan: (tx) => commitNavigation(tx, state, branch) });
    }
  }
}

async function sleep(drive: Drive, wait: OperationPhase & RetryWait): Promise<void> {
  if (drive.shared.config.manual) await drive.park({ kind: "timer", until: wait.notBefore });
  if (drive.isOpen && retryLeftMs(wait, drive.shared.clock.now()) > 0) await drive.sleep(wait.notBefore);
}

/** Runs `before_drive`, and returns what it threw. An abort or a drain needs no such leave. */
async function askLeave(drive: Drive): Promise<{ readonly error: unknown } | undefined> {
  if (drive.cancelled || drive.shared.draining) return undefined;
  try {
    await withEffects(
      runHook(drive, "before_drive", { operation: drive.operation.meta.kind }, (event) => event),
    );
    return undefined;
  } catch (error) {
    return error instanceof HookFailed ? { error: error.cause } : undefined;
  }
}

/** Frees the drive slot and leaves the operation as it is, unless an abort is counting on this drive. */
function giveUp(drive: Drive): Promise<boolean> {
  return commitDurably(drive.lane, drive.context, (tx) => {
    if (tx.cancelled || drive.gateClosed) return false;
    tx.onCommit(() => drive.release(undefined));
    return true;
  });
}

/** A run that has its answer needs no further effect, so a drain lets it end. */
function isFinishing({ operation: { state } }: Drive): boolean {
  return state.at === "checkpoint" && state.next === "finish";
}

function mustSuspend({ lane, shared, permissions }: Drive): boolean {
  const operation = lane.classified() as ClassifiedOperation;
  return suspensionOf(operation, shared, shared.clock.now(), permissions) !== undefined;
}

/** A drive that sleeps through its own retry waits also sleeps through those of its calls, and then runs them again. */
function sleepThroughCalls(drive: Drive): Promise<void> | undefined {
  const { lane, shared, permissions } = drive;
  if (permissions.retryWait !== "always" || !drive.isOpen) return undefined;
  const operation = lane.classified() as ClassifiedOperation;
  const now = shared.clock.now();
  const until = dueAt(operation, now) ?? now;
  if (until <= now || suspensionOf(operation, shared, now, permissions)?.reason !== "retry") return undefined;
  return drive.sleep(until).then(() => drive.suspendedCalls.clear());
}

/** Decides again on the line and frees the slot in the same job, so a wake-up is either seen or finds no drive. */
function suspend(drive: Drive): Promise<void> {
  return commit(drive.lane, drive.context, (tx) => {
    const why = drive.gateClosed ? undefined : suspendOperation(tx, drive.permissions);
    if (!why) return;
    const { kind, id } = tx.operation.meta;
    tx.onCommit(() => drive.release(frozen({ operation: kind, runId: id, kind: "suspended", ...why })));
  });
}
