import { setImmediate } from "node:timers/promises";
import { hasEnded, type Outcome, readResult } from "@keelson/core";
import { BACKGROUND_CONTEXT, type Context, SessionReadOnly } from "@keelson/session";
import { NothingToResume, OperationMismatch } from "../errors.ts";
import { detached } from "../events/callback-scope.ts";
import type { LaneKernel } from "../lane/kernel.ts";
import type { Transaction } from "../lane/transaction.ts";
import { Drive, type Grants } from "./drive.ts";
import { runPass } from "./pass.ts";

/** What `resume` grants. */
export const RESUME: Grants = { retryWait: "short", pollDeferred: true };

/** What an abort needs: it only winds down. */
export const WIND_DOWN: Grants = { retryWait: "never", pollDeferred: false };

const PATIENCE = ["never", "short", "always"];

/** Has the open operation driven from this commit on: joins its drive, or installs one. */
export function claimDrive(
  tx: Transaction,
  grants: Grants,
  context: Context,
  claimed?: (drive: Drive) => void,
): void {
  const { lane } = tx;
  if (lane.hub.session.readOnly) throw new SessionReadOnly(lane.hub.session.id);
  if (!lane.drive && lane.state.operation && lane.undriven !== tx.operation.meta.id)
    tx.emit({ type: "run_resume" });
  tx.onCommit(() => {
    if (lane.hub.stopped) return;
    const drive = lane.drive ?? install(lane, grants, context);
    const held = drive.grants;
    drive.grants = {
      retryWait:
        PATIENCE.indexOf(grants.retryWait) > PATIENCE.indexOf(held.retryWait)
          ? grants.retryWait
          : held.retryWait,
      pollDeferred: grants.pollDeferred || held.pollDeferred,
    };
    claimed?.(drive);
  });
}

function install(lane: LaneKernel, grants: Grants, context: Context): Drive {
  const drive = new Drive(lane, grants, context, driveSuccessor);
  lane.drive = drive;
  lane.undriven = undefined;
  detached(() => void runPass(drive));
  return drive;
}

/** The commit that ends a run can accept the next, for a sent message. Nobody else would drive that one. */
function driveSuccessor({ lane, hub, outcome, grants }: Drive): void {
  if (!outcome || !hasEnded(outcome) || !lane.state.operation || hub.draining || hub.stopped) return;
  install(lane, { retryWait: grants.retryWait, pollDeferred: false }, BACKGROUND_CONTEXT);
}

/**
 * Drives an operation until it ends, suspends or parks. One that has ended gives its stored result.
 * @param operationId If undefined, whichever operation is open.
 */
export async function driveOperation(
  lane: LaneKernel,
  operationId: string | undefined,
  grants: Grants,
  context: Context,
): Promise<Outcome> {
  let drive: Drive | undefined;
  const stored = await lane.command(context, async (tx) => {
    const openId = tx.state.operation?.meta.id;
    if (operationId === undefined && openId === undefined) throw new NothingToResume(lane.name);
    if (operationId !== undefined && operationId !== openId) {
      const result = await readResult(lane.hub.session, operationId, context);
      if (result?.lane !== lane.name) throw new OperationMismatch(lane.name, operationId);
      return result;
    }
    claimDrive(tx, grants, context, (claimed) => {
      drive = claimed;
    });
    return undefined;
  });
  const outcome = stored ?? (await drive?.observe(context));
  if (!outcome) throw lane.hub.stopped;
  await lane.hub.sync(context);
  return outcome;
}

/** Releases one parked step, and waits for the next. With nothing parked, it drives as `resume` does. */
export async function executeAction(lane: LaneKernel, context: Context): Promise<Outcome> {
  const { drive } = lane;
  if (!drive?.action) return driveOperation(lane, undefined, RESUME, context);
  drive.releaseAction();
  if (drive.action) {
    // A sibling call is parked too. The released step goes as far as it can before that one is shown.
    await setImmediate();
    await lane.command(context, () => {});
  }
  const outcome = await drive.observe(context);
  await lane.hub.sync(context);
  return outcome;
}
