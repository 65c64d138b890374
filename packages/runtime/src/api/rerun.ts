// Whoever finds a failed run in a list can give it another try. By then its lane may have gone on, and a plain `continue`
// would answer some other message twice. So a retry names the run, and is taken only while that is the lane's last.
import { type Admission, type CommandOf, canRerun, meetsIfActor, rerun } from "@keelson/core/internal";
import { type Context, InvalidInput, newId, type Session } from "@keelson/session";
import { commitDurably } from "../commit/committer.ts";
import type { Shared } from "../commit/live-lane.ts";
import { overrideLimits } from "../config/policies.ts";
import { ActorMismatch, MissingIdentities, NothingToRetry, OperationConflict } from "../errors.ts";
import { earlierAdmission, requireRunnable } from "./accept.ts";
import { acquireLane, attached } from "./attach.ts";
import { refusing } from "./refusals.ts";

const REFUSALS = [NothingToRetry, ActorMismatch, MissingIdentities, OperationConflict, InvalidInput] as const;

/** Accepts another try at a failed run. It works on a stand-in too, and drives nothing. */
export async function rerunFailed(
  { session }: { readonly session: Session },
  command: CommandOf<"continue"> & { readonly lane: string; readonly failedRun: string },
  context: Context,
) {
  const { failedRun, ifActor, operationId = newId() } = command;
  const shared = attached.get(session) as Shared;
  const lane = await acquireLane(shared, command.lane, {}, context);
  return refusing(lane, context, REFUSALS, () =>
    commitDurably(lane, context, async (tx): Promise<Admission> => {
      if (command.at !== undefined)
        throw new InvalidInput("A retry starts where its run failed. Pass at or failedRun.");
      const earlier = await earlierAdmission(lane, { operationId, fingerprint: "" }, context);
      if (earlier) return earlier;
      const { lastResult: failed, rerunId } = tx.state;
      if (rerunId !== operationId) {
        if (!canRerun(tx, failedRun)) throw new NothingToRetry(lane.name, failedRun);
        if (!meetsIfActor(failed ?? {}, ifActor)) throw new ActorMismatch(lane.name);
        if (shared.draining) throw shared.draining;
        if (shared.config.hosting !== "stand-in")
          requireRunnable(lane, overrideLimits(lane.settings.operation.limits, failed?.terms?.limits));
        rerun(tx, operationId);
      }
      return { operationId, lane: lane.name, kind: "run", startedAt: tx.now };
    }),
  );
}
