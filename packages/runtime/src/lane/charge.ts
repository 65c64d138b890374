import { addUsage, frozen, type NewUsageRow, newEntryId, type Usage, write } from "@keelson/session";
import { updateCall } from "../drive/tools/batch-state.ts";
import { ancestorsOf, findCall } from "./family.ts";
import type { Transaction } from "./transaction.ts";

/**
 * Writes a usage row. The same commit adds it to what the run has spent, and to each run that it works for, so
 * no crash can part a cost from a limit.
 */
export function charge(
  tx: Transaction,
  fields: Pick<NewUsageRow, "source" | "usage" | "entryId" | "details"> & { readonly id?: string },
): void {
  const runId = tx.state.operation?.meta.id;
  const { id = newEntryId(tx.now), ...rest } = fields;
  const row = frozen({ id, timestamp: tx.now, lane: tx.state.name, runId, ...rest });
  tx.emit({ type: "usage", row: { ...row, seq: tx.write(write.usage(row)) } });
  if (runId === undefined) return;
  addToTally(tx, row.usage);
  for (const { lane, invocationId } of ancestorsOf(tx.lane)) {
    addToTally(tx.on(lane), row.usage);
    noteProgress(tx.on(lane), invocationId);
  }
}

/** A call that gets somewhere earns its replays anew. */
export function noteProgress(tx: Transaction, invocationId: string): void {
  const call = findCall(tx, invocationId);
  if (call?.status === "effect_pending" && call.replays > 0) updateCall(tx, call, { ...call, replays: 0 });
}

function addToTally(tx: Transaction, usage: Usage): void {
  const { tally } = tx.operation.state;
  tx.amend({ tally: { ...tally, usage: addUsage(tally.usage, usage) } });
}
