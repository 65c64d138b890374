import { type NavigationTarget, readTranscript } from "@keelson/core/internal";
import { type Context, entryLabel, write } from "@keelson/session";
import { endOperation } from "../lane/end.ts";
import type { Transaction } from "../lane/transaction.ts";

/** One commit moves the tip, puts the summary under it, sets the label and ends the operation. */
export async function commitNavigation(
  tx: Transaction,
  { targetId, label }: NavigationTarget,
  context: Context,
  summary?: string,
): Promise<void> {
  const { hub } = tx.lane;
  const fromId = tx.state.tipId;
  if (targetId !== fromId)
    tx.moveTip(await readTranscript(hub.session, targetId, hub.knownEntries(), context));
  if (summary) tx.place({ type: "branch_summary", summary, fromId });
  if (label && tx.state.tipId !== null) tx.write(write.set(entryLabel(tx.state.tipId), label));
  endOperation(tx, { kind: "completed" });
}
