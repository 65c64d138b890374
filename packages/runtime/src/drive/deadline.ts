// A run's deadline is stored with it, so it passes whether or not a process is there. Whichever drive first finds it
// passed stops the run, before any further effect.
import { cancelOperation, deadlineOf } from "@keelson/core/internal";
import { commitDurably } from "../commit/committer.ts";
import type { Drive } from "./drive.ts";

/** Stops the run at its deadline, if it has one and this drive lasts until then. */
export function watchDeadline(drive: Drive): void {
  const deadline = drive.outcome ? undefined : deadlineOf(drive.operation);
  if (deadline === undefined) return;
  // A commit fails only with the harness, which tells the drive itself.
  drive.effects.setTimer(() => timeOut(drive).catch(() => {}), deadline - drive.shared.clock.now());
}

/** Stops the run as an abort would, unless it has ended first. */
export async function timeOut({ lane, context, operationId }: Drive): Promise<void> {
  await commitDurably(lane, context, (tx) => {
    if (tx.state.operation?.meta.id === operationId) cancelOperation(tx, "timeout");
  });
}
