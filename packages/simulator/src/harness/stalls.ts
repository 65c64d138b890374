import type { CurrentOperationInfo } from "@keelson/runtime";
import type { Run } from "../session/run.ts";
import type { Process } from "../world/process.ts";

/** The calls that stay while a run is suspended. Any other returns with the suspension. */
const PATIENT = /^answer|waitForIdle/;

/**
 * Call it when nothing more can happen, and before any `resume`, which would hide a wake-up that was lost.
 * @param open The open operation of each lane.
 */
export function checkNothingStalls(
  { world, disk, witness, settings }: Run,
  owner: Process,
  open: readonly { readonly operation: CurrentOperationInfo }[],
) {
  if (settings.drive === "manual") return;
  const stalled = [...owner.calls].find(({ label }) => !PATIENT.test(label));
  world.check("no call waits for a resume", !stalled, stalled?.label);
  for (const { id, status } of open.map(({ operation }) => operation)) {
    // A harness drives the background subagents that it starts, and the runs that their reports wake.
    const isOwn = disk.records.get("op.meta", id).background ?? disk.records.tallyOf(id).budget;
    if (!isOwn || witness.begunBy.get(id) !== owner || status !== "resumable") continue;
    const wasRefused = witness.hookCalls("before_drive", id).some(({ state }) => state === "failed");
    const hasBegun = disk.records.get("op.state", id).at !== "starting";
    world.check("a run that has no caller starts by itself", hasBegun || wasRefused, id);
  }
}
