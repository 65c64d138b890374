import { earliest, waitsOf } from "@keelson/core/internal";
import type { Drive } from "../drive.ts";
import { prepareAndTake } from "../run-on.ts";
import { executeCall } from "./execute.ts";
import { prepareCalls } from "./prepare-calls.ts";

/** `tools`: keeps calls running until the batch is placed, or none of its calls can move. */
export async function runBatch(drive: Drive): Promise<void> {
  const { lane, running } = drive;
  try {
    while (true) {
      if (drive.calls.length > 0) await launch(drive);
      if (drive.outcome || !drive.isOpen || drive.operation.state.at !== "tools") return;
      const draft = lane.draft();
      const preparation = prepareCalls(drive, draft);
      if (preparation) {
        await prepareAndTake(drive, preparation);
      } else if (running.size > 0) {
        const times = waitsOf(draft.classified()).map(({ until }) => until);
        await drive.sleep(earliest(times.filter((until) => until !== undefined && until > draft.now)));
      } else {
        return;
      }
    }
  } finally {
    // No effect outlives its step, or the drive would take it for an orphan.
    await Promise.all(running.values());
  }
}

async function launch(drive: Drive): Promise<void> {
  const { shared, running, context } = drive;
  // A tool whose intent power loss could take back would be run again.
  await shared.sync(context);
  for (const intended of drive.calls.splice(0)) {
    const { invocationId } = intended.call;
    const done = executeCall(drive, intended)
      .catch((error: unknown) => void (shared.stopped ?? shared.fault(error, context)))
      .finally(() => {
        running.delete(invocationId);
        drive.wake();
      });
    running.set(invocationId, done);
  }
}
