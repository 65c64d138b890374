// How callers get a lane's operation driven, stepped or aborted. A lane has one drive at most, and all callers share it.
import { setImmediate } from "node:timers/promises";
import {
  cancelOperation,
  childrenOf,
  type DrivePermissions,
  dueAt,
  hasEnded,
  type Outcome,
  RESUME,
  readResult,
  type StopCause,
} from "@keelson/core/internal";
import { BACKGROUND_CONTEXT, type Context, SessionReadOnly } from "@keelson/session";
import { commit, commitDurably, type Transaction, waitForLine } from "../commit/committer.ts";
import type { LiveLane } from "../commit/live-lane.ts";
import { NothingToResume, OperationMismatch } from "../errors.ts";
import { detached } from "../events/callback-scope.ts";
import { Drive, driveOf } from "./drive.ts";
import { runPass } from "./pass.ts";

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
  // A drive syncs before it tells how it ended, and a second look at the store would cost a round trip.
  if (stored || outcome.kind === "action_required") await lane.shared.sync(context);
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

/** Keeps this operation from starting an effect while its abort is on the line. */
export function closeGate(lane: LiveLane, operationId: string | undefined): void {
  const drive = driveOf(lane);
  if (drive && drive.operationId === operationId) drive.gateClosed = true;
}

/** Aborts a subagent's open run unless that ends by itself first, and waits for its end. */
export async function stopRun(lane: LiveLane, context: Context, cause?: StopCause): Promise<void> {
  const operationId = lane.state.operation?.meta.id;
  closeGate(lane, operationId);
  await commitDurably(lane, context, (tx) => {
    if (tx.state.operation?.meta.id === operationId) cancelOperation(tx, cause);
  });
  await driveOperation(lane, operationId, { retryWait: "never", pollDeferred: false }, context);
}

/** Gets a run going that has no caller to drive it. A host finds such a run by itself. */
export function driveUnlessHosted(lane: LiveLane, context: Context): void {
  if (lane.shared.config.hosting) return;
  const claimed = commit(lane, context, (tx) => {
    const isDue =
      tx.state.operation && (dueAt(tx.classified(), tx.now) ?? Number.POSITIVE_INFINITY) <= tx.now;
    if (isDue && !lane.drive && !lane.shared.draining)
      claimDrive(tx, { ...RESUME, pollDeferred: false }, context);
  });
  // It fails only with the harness, and the run stays open for the next one.
  claimed.catch(() => {});
}

function install(lane: LiveLane, permissions: DrivePermissions, context: Context): Drive {
  const drive = new Drive(lane, permissions, context, { released: driveSuccessor, stopChildren });
  lane.drive = drive;
  lane.undriven = undefined;
  detached(() => void runPass(drive));
  return drive;
}

/**
 * The commit that ends a run can accept the next, for a sent message, and a background subagent's can wake its parent.
 * Nobody else would drive those.
 */
function driveSuccessor({ lane, shared, outcome, permissions }: Drive): void {
  if (!outcome || !hasEnded(outcome) || shared.draining || shared.stopped) return;
  const parent = outcome.reportsTo === undefined ? undefined : shared.lanes.get(outcome.reportsTo);
  // One that was stopped moves only a call that waits for it.
  if (parent && (outcome.kind !== "aborted" || parent.state.operation?.state.at === "tools"))
    driveUnlessHosted(parent, BACKGROUND_CONTEXT);
  if (lane.state.operation)
    install(lane, { retryWait: permissions.retryWait, pollDeferred: false }, BACKGROUND_CONTEXT);
}

async function stopChildren({ shared, lane, span: { context } }: Drive, invocationId: string): Promise<void> {
  await Promise.all(
    childrenOf(lane.name, shared.delegated, invocationId).map((child) => stopRun(child, context)),
  );
}
