import type { Quota } from "@keelson/core";
import type { Change } from "../session/records.ts";
import type { Run } from "../session/run.ts";

/** A request holds its slot for a minute from its answer, or from 30 seconds after it was allowed. */
const HELD_MS = 90_000;

interface Neighbours {
  readonly stored: readonly Pick<Run, "disk">[];
  readonly hasLostWork: boolean;
  readonly handed: readonly { readonly at: number; readonly quotas: Run["settings"]["quotas"] }[];
}

/** A run fails at a quota only if one of its own that says to fail is full. */
export function checkQuotaFailures(run: Run, changes: readonly Change[], site: Neighbours) {
  const { world } = run;
  for (const { name, after } of changes) {
    if (name !== "result" || after?.error?.code !== "quota_reached") continue;
    // Any other operation may have been allowed a request that it has yet to send, or is giving back.
    const allowed = site.stored.reduce((sum, { disk }) => sum + disk.records.all("op.state").size, 0);
    const mayBeFull = ({ key, per, requests = 0, onReach }: Quota) => {
      const sent = site.handed.filter(
        ({ at, quotas }) =>
          quotas?.some((quota) => quota.key === key) && (per === "day" || at > world.now - HELD_MS),
      );
      return onReach === "fail" && (site.hasLostWork || sent.length + allowed >= requests);
    };
    world.check(
      "a quota fails a run only when it is full",
      run.settings.quotas?.some(mayBeFull),
      after.runId,
    );
  }
}
