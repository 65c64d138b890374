import type { ClassifiedOperation } from "@keelson/core";
import { missingIdentities, nextResumeIdentityRequirement, type Suspension } from "@keelson/core/internal";
import { frozen } from "@keelson/session";
import { HookFailed } from "../errors.ts";
import { classified, registryOf } from "../lane/configuration.ts";
import { recoverResponse, requestIntended, requestResponse } from "./assistant.ts";
import { passCheckpoint, startRun } from "./checkpoint.ts";
import { pollDeferred } from "./deferred.ts";
import type { Drive } from "./drive.ts";
import { Interrupted } from "./effects.ts";
import { stopForHook } from "./hook-failure.ts";
import { commitNavigation } from "./navigation.ts";
import { reconcile } from "./reconcile.ts";
import { retrySuspension, waitForRetry } from "./retry.ts";
import { runHook } from "./run-hook.ts";
import { decideSummary, recoverSummary, requestSummary } from "./summary.ts";
import { batchSuspension, runBatch } from "./tools/batch.ts";

/** Drives an operation until it ends or suspends, and tells the observers. It never rejects. */
export async function runPass(drive: Drive): Promise<void> {
  const { lane, hub, context } = drive;
  try {
    // The job that installed the drive finishes first, and its listeners hear of it before any hook runs.
    await lane.command(context, () => {});
    await hub.bus.idle();
    const refusal = await prepare(drive);
    if (refusal && (await giveUp(drive))) return drive.fail(refusal.error);

    while (!drive.outcome) {
      if (hub.stopped) return;
      try {
        if (drive.intended) await requestIntended(drive, drive.intended);
        else if (drive.cancelled) await reconcile(drive);
        // An abort is on the line. Once it is committed, the next round winds down.
        else if (drive.gateClosed) await lane.command(context, () => {});
        else if (suspension(drive)) await suspend(drive);
        else if (!hub.draining || isFinishing(drive)) await step(drive);
        else if (await giveUp(drive)) return drive.fail(hub.draining);
      } catch (error) {
        if (error instanceof HookFailed) await stopForHook(drive, error);
        else if (!(error instanceof Interrupted)) throw error;
      }
    }
    await hub.sync(context);
    drive.report(drive.outcome);
  } catch (error) {
    drive.fail(hub.stopped ?? hub.fault(error, context));
  }
}

function step(drive: Drive): Promise<unknown> {
  const { state } = drive.operation;
  switch (state.at) {
    case "starting":
      return startRun(drive);
    case "checkpoint":
      return passCheckpoint(drive, state);
    case "assistant.ready":
      return requestResponse(drive, state);
    // A live effect is awaited by the step that began it, so one that dispatch meets is an orphan.
    case "assistant.effect_pending":
      return recoverResponse(drive, state.request);
    case "assistant.retry_wait":
    case "summary.retry_wait":
      return waitForRetry(drive, state);
    case "tools":
      return runBatch(drive, state.batch.responseId);
    case "deferred.suspended":
    case "deferred.effect_pending":
      return pollDeferred(drive, state);
    case "summary.deciding":
      return decideSummary(drive, state.task);
    case "summary.ready":
      return requestSummary(drive, state);
    case "summary.effect_pending":
      return recoverSummary(drive);
    case "navigation.ready_to_commit":
      return drive.advance("navigate", (tx) => commitNavigation(tx, state, drive.context));
  }
}

/** Runs `before_drive`, and returns what it threw. An abort or a drain needs no such leave. */
async function prepare(drive: Drive): Promise<{ readonly error: unknown } | undefined> {
  if (drive.cancelled || drive.hub.draining) return undefined;
  try {
    await runHook(drive, "before_drive", { operation: drive.operation.meta.kind }, (event) => event);
    return undefined;
  } catch (error) {
    return error instanceof HookFailed ? { error: error.cause } : undefined;
  }
}

/** Frees the drive slot and leaves the operation as it is, unless an abort is counting on this drive. */
function giveUp(drive: Drive): Promise<boolean> {
  return drive.lane.durably(drive.context, (tx) => {
    if (tx.cancelled || drive.gateClosed) return false;
    tx.onCommit(() => drive.release(undefined));
    return true;
  });
}

/** A run that has its answer needs no further effect, so a drain lets it end. */
function isFinishing({ operation: { state } }: Drive): boolean {
  return state.at === "checkpoint" && state.next === "finish";
}

/** Why the drive cannot take its next step, if it cannot. */
function suspension(drive: Drive): Suspension | undefined {
  const { lane, hub, grants } = drive;
  const operation = classified(lane, lane.state) as ClassifiedOperation;
  const { state } = operation;
  const now = hub.clock.now();
  if ("handle" in state && !grants.pollDeferred) return { reason: "deferred", handle: state.handle };
  const missing = missingIdentities(nextResumeIdentityRequirement(operation, now), registryOf(lane));
  if (missing) return { reason: "missing_identities", missing };
  if ("notBefore" in state) return retrySuspension(state, grants, now);
  return state.at === "tools" ? batchSuspension(drive, state, now) : undefined;
}

/** Decides again on the line and frees the slot in the same job, so a wake-up is either seen or finds no drive. */
function suspend(drive: Drive): Promise<void> {
  return drive.lane.command(drive.context, (tx) => {
    const why = tx.cancelled || drive.gateClosed ? undefined : suspension(drive);
    if (!why) return;
    const { kind, id } = tx.operation.meta;
    tx.emit({ type: "run_suspend", ...why });
    tx.onCommit(() => drive.release(frozen({ operation: kind, runId: id, kind: "suspended", ...why })));
  });
}
