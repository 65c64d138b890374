import {
  addresses,
  isOpenCall,
  MAX_REPLAYS,
  type OpenToolCall,
  type ToolCallState,
} from "@keelson/core/internal";
import type { JsonValue } from "@keelson/session";
import { NothingToAbort, OperationMismatch } from "../../errors.ts";
import type { ToolOutcome } from "../../input/tool-result.ts";
import { requestAbort } from "../../lane/abort.ts";
import { decisionOn } from "../../lane/approvals.ts";
import { type Ending, endOperation } from "../../lane/end.ts";
import { childrenOf, findCall } from "../../lane/family.ts";
import { driveOperation, WIND_DOWN } from "../claim.ts";
import type { Drive } from "../drive.ts";
import { lostOutcome } from "./after-tool.ts";
import { placeResults, type Staging, stageOutcome } from "./batch-state.ts";
import { refusal } from "./outcomes.ts";

/**
 * Gives error results to calls that are not running and will not run, and places what is ready.
 * @param all For when these are all the open calls, and the operation ends with them.
 */
export async function closeCalls(
  drive: Drive,
  calls: readonly OpenToolCall[],
  all?: { readonly unstarted: ToolOutcome; readonly ending: Ending },
): Promise<void> {
  const orphans = new Map<string, Orphan>();
  for (const call of calls)
    if (call.status === "effect_pending") orphans.set(call.invocationId, await readOrphan(drive, call));

  await drive.settle("close_calls", (tx) => {
    // While this waited for the line, a sibling may have placed the batch, and an abort may have come.
    if (tx.operation.state.at !== "tools" || (tx.cancelled && all?.ending.kind !== "aborted")) return;
    for (const { invocationId } of calls) {
      const call = findCall(tx, invocationId);
      if (!call || !isOpenCall(call)) continue;
      const orphan = orphans.get(invocationId);
      const approval = decisionOn(call, tx.now);
      const approvedInTime =
        approval?.decision === "approved" &&
        tx.operation.state.capture.activeToolNames.includes(call.toolName);
      const refused = approval !== undefined && approval.decision !== "approved";
      if (orphan) stageOutcome(tx, call, orphan.outcome, orphan.staging);
      else if (all && !refused) stageOutcome(tx, call, all.unstarted);
      else if (!approvedInTime) stageOutcome(tx, call, refusal(call, approval));
    }
    placeResults(tx);
    if (all) endOperation(tx, all.ending);
  });
}

/** The outcome of a call that started in an earlier pass and is not run again. */
export interface Orphan {
  readonly outcome: ToolOutcome;
  readonly staging: Staging;
}

/** Stops the runs that worked for an orphaned call, and reads what it left. */
export async function readOrphan(drive: Drive, call: ToolCallState<"effect_pending">): Promise<Orphan> {
  const { invocationId } = call;
  await stopChildren(drive, invocationId);
  const memos = await readMemos(drive, invocationId);
  const why = call.suspended
    ? "it was stopped while it was waiting"
    : `the process stopped while it ran${call.replays >= MAX_REPLAYS ? `, and again in each of ${MAX_REPLAYS} replays` : ""}`;
  const staging = { memoNames: [...memos.keys()], hasCheckpoint: true, recovered: true } as const;
  return { outcome: await lostOutcome(drive, call, why), staging };
}

/** The memos that earlier runs of a call stored, by name. */
export async function readMemos(
  drive: Drive,
  invocationId: string,
): Promise<Map<string, JsonValue | undefined>> {
  const prefix = addresses.memo(invocationId);
  const found = await drive.hub.session.scanValues(prefix, drive.context);
  return new Map(found.map(({ key, value }) => [key.slice(prefix.key.length), value.value]));
}

/** No run outlives the call that it works for. */
export async function stopChildren(
  { hub, lane, span: { context } }: Drive,
  invocationId: string,
): Promise<void> {
  const stopping = childrenOf(hub, lane.name, invocationId).map(async (child) => {
    try {
      const { operationId } = await requestAbort(child, child.state.operation?.meta.id, context);
      await driveOperation(child, operationId, WIND_DOWN, context);
    } catch (error) {
      // It ended by itself first.
      if (!(error instanceof OperationMismatch || error instanceof NothingToAbort)) throw error;
    }
  });
  await Promise.all(stopping);
}
