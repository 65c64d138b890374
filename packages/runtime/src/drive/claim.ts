// How callers get a lane's operation driven, stepped or aborted. A lane has one drive at most, and all callers share it.
import { setImmediate } from "node:timers/promises";
import {
  cancelOperation,
  childrenOf,
  type Drained,
  type DrivePermissions,
  hasEnded,
  type Outcome,
  RESUME,
  readResult,
} from "@keelson/core/internal";
import { BACKGROUND_CONTEXT, type Context, frozen, SessionReadOnly } from "@keelson/session";
import { commit, commitDurably, type Transaction, waitForLine } from "../commit/committer.ts";
import type { LiveLane } from "../commit/live-lane.ts";
import { NothingToAbort, NothingToResume, OperationMismatch } from "../errors.ts";
import { detached } from "../events/callback-scope.ts";
import { Drive, driveOf } from "./drive.ts";
import { runPass } from "./pass.ts";

/** An abort that is durable, though the operation may not have wound down yet. */
export interface AbortRequest {
  readonly operationId: string;
  readonly drained: Drained;
}

const PATIENCE = ["never", "short", "always"];

/** Has the open operation driven from this commit on: joins its drive, or installs one. */
export function claimDrive(
  tx: Transaction,
  permissions: DrivePermissions,
  context: Context,
  claimed?: (drive: Drive) => void,
): void {
  const { lane } = tx;
  if (lane.shared.session.readOnly) throw new SessionReadOnly(lane.shared.session.id);
  if (!lane.drive && lane.state.operation && lane.undriven !== tx.operation.meta.id)
    tx.emit({ type: "run_resume" });
  tx.onCommit(() => {
    if (lane.shared.stopped) return;
    const drive = driveOf(lane) ?? install(lane, permissions, context);
    const held = drive.permissions;
    const morePatient = PATIENCE.indexOf(permissions.retryWait) > PATIENCE.indexOf(held.retryWait);
    drive.permissions = {
      ...held,
      retryWait: morePatient ? permissions.retryWait : held.retryWait,
      pollDeferred: permissions.pollDeferred || held.pollDeferred,
    };
    claimed?.(drive);
  });
}

/**
 * Drives an operation until it ends, suspends or parks. One that has ended gives its stored result.
 * @param operationId If undefined, whichever operation is open.
 */
export async function driveOperation(
  lane: LiveLane,
  operationId: string | undefined,
  permissions: DrivePermissions,
  context: Context,
): Promise<Outcome> {
  let drive: Drive | undefined;
  const stored = await commit(lane, context, async (tx) => {
    const openId = tx.state.operation?.meta.id;
    if (operationId === undefined && openId === undefined) throw new NothingToResume(lane.name);
    if (operationId !== undefined && operationId !== openId) {
      const result = await readResult(lane.shared.session, operationId, context);
      if (result?.lane !== lane.name) throw new OperationMismatch(lane.name, operationId);
      return result;
    }
    claimDrive(tx, permissions, context, (claimed) => {
      drive = claimed;
    });
    return undefined;
  });
  const outcome = stored ?? (await drive?.observe(context));
  if (!outcome) throw lane.shared.stopped;
  await lane.shared.sync(context);
  return outcome;
}

/** Releases one parked step, and waits for the next. With nothing parked, it drives as `resume` does. */
export async function executeAction(lane: LiveLane, context: Context): Promise<Outcome> {
  const drive = driveOf(lane);
  if (!drive?.action) return driveOperation(lane, undefined, RESUME, context);
  drive.releaseAction();
  if (drive.action) {
    // A sibling call is parked too. The released step goes as far as it can before that one is shown.
    await setImmediate();
    await waitForLine(lane, context);
  }
  const outcome = await drive.observe(context);
  await lane.shared.sync(context);
  return outcome;
}

/**
 * Closes the effect gate and commits `cancel_requested`, which signals the effects that are running.
 * @param operationId If undefined, whichever operation is open once earlier commits are done.
 */
export function requestAbort(
  lane: LiveLane,
  operationId: string | undefined,
  context: Context,
): Promise<AbortRequest> {
  const drive = driveOf(lane);
  if (drive && drive.operationId === operationId) drive.gateClosed = true;
  return commitDurably(lane, context, (tx) => {
    const openId = tx.state.operation?.meta.id;
    if (operationId !== undefined && operationId !== openId)
      throw new OperationMismatch(lane.name, operationId);
    if (openId === undefined) throw new NothingToAbort(lane.name);
    return frozen({ operationId: openId, drained: cancelOperation(tx) });
  });
}

function install(lane: LiveLane, permissions: DrivePermissions, context: Context): Drive {
  const drive = new Drive(lane, permissions, context, { released: driveSuccessor, stopChildren });
  lane.drive = drive;
  lane.undriven = undefined;
  detached(() => void runPass(drive));
  return drive;
}

/** The commit that ends a run can accept the next, for a sent message. Nobody else would drive that one. */
function driveSuccessor({ lane, shared, outcome, permissions }: Drive): void {
  if (!outcome || !hasEnded(outcome) || !lane.state.operation || shared.draining || shared.stopped) return;
  install(lane, { retryWait: permissions.retryWait, pollDeferred: false }, BACKGROUND_CONTEXT);
}

async function stopChildren({ shared, lane, span: { context } }: Drive, invocationId: string): Promise<void> {
  const stopping = childrenOf(lane.name, shared.delegated, invocationId).map(async (child) => {
    try {
      const { operationId } = await requestAbort(child, child.state.operation?.meta.id, context);
      await driveOperation(child, operationId, { retryWait: "never", pollDeferred: false }, context);
    } catch (error) {
      // It ended by itself first.
      if (!(error instanceof OperationMismatch || error instanceof NothingToAbort)) throw error;
    }
  });
  await Promise.all(stopping);
}
