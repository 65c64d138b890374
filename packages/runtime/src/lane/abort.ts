import { type Drained, viewInbox } from "@keelson/core/internal";
import { type Context, frozen } from "@keelson/session";
import { NothingToAbort, OperationMismatch } from "../errors.ts";
import { childrenOf, wakeAncestors } from "./family.ts";
import { takeItems } from "./inbox.ts";
import type { LaneKernel } from "./kernel.ts";
import type { Transaction } from "./transaction.ts";

/** An abort that is durable, though the operation may not have wound down yet. */
export interface AbortRequest {
  readonly operationId: string;
  readonly drained: Drained;
}

/**
 * Closes the effect gate, commits `cancel_requested`, then signals.
 * @param operationId If undefined, whichever operation is open once earlier commands are done.
 */
export function requestAbort(
  lane: LaneKernel,
  operationId: string | undefined,
  context: Context,
): Promise<AbortRequest> {
  if (lane.drive?.operationId === operationId) lane.drive?.closeGate();
  return lane.durably(context, (tx) => {
    const openId = tx.state.operation?.meta.id;
    if (operationId !== undefined && operationId !== openId)
      throw new OperationMismatch(lane.name, operationId);
    if (openId === undefined) throw new NothingToAbort(lane.name);
    return frozen({ operationId: openId, drained: cancel(tx) });
  });
}

function cancel(tx: Transaction): Drained {
  const { control } = tx.operation.state;
  if (control.status === "cancel_requested") return control.drained;
  const items = tx.state.inbox.filter(({ kind }) => kind === "steer" || kind === "followUp");
  const { steer, followUp } = viewInbox(items).queues;
  const drained = frozen({ steer, followUp });
  tx.amend({ control: { status: "cancel_requested", drained } });
  tx.emit({ type: "operation_abort", drained });
  takeItems(tx, items);
  for (const child of childrenOf(tx.lane.hub, tx.lane.name)) cancel(tx.on(child));
  tx.onCommit(() => {
    tx.lane.drive?.abort();
    wakeAncestors(tx.lane);
  });
  return drained;
}
