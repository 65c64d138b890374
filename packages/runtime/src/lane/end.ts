import { addresses, type OperationError, type OperationResult } from "@keelson/core";
import { type AssistantMessage, frozen, type JsonValue, write } from "@keelson/session";
import { beginRun } from "./begin.ts";
import { placeItems } from "./inbox.ts";
import type { Transaction } from "./transaction.ts";

/** How an operation ends. */
export type Ending =
  | { readonly kind: "completed"; readonly output?: JsonValue }
  | { readonly kind: "declined" | "aborted" }
  | { readonly kind: "failed"; readonly error: OperationError };

/** An ending in failure. */
export function failure(code: OperationError["code"], message: string): Ending {
  return { kind: "failed", error: { code, message } };
}

/** Ends the operation: places queued writes, stores the result, idles the lane and frees its drive slot. */
export function endOperation(tx: Transaction, ending: Ending): void {
  const { lane } = tx;
  const { config } = lane.hub;
  const { meta, state } = tx.operation;
  placeItems(
    tx,
    tx.state.inbox.filter(({ kind }) => kind === "write"),
  );

  const finalMessage = lastResponse(tx);
  const record = {
    operation: meta.kind,
    runId: meta.id,
    ...ending,
    lane: lane.name,
    fromTipId: meta.fromTipId,
    tipId: tx.state.tipId,
    startedAt: meta.startedAt,
    endedAt: tx.now,
    usage: state.tally.usage,
    drained: state.control.status === "cancel_requested" ? state.control.drained : undefined,
  };
  const result: OperationResult = frozen({ ...record, finalMessage });
  tx.write(
    write.set(addresses.result(meta.id), {
      ...record,
      finalEntryId: finalMessage && state.tally.lastResponseId,
    }),
  );
  if (meta.kind === "run" && !meta.parent && (meta.outbox || config.options.outbox)) {
    tx.write(write.set(addresses.outbox(meta.id), meta.id));
  }

  if (meta.kind === "compaction")
    tx.emit({ type: "compaction_end", reason: "manual", outcome: result.kind, result });
  else tx.emit({ type: meta.kind === "run" ? "run_end" : "navigation_end", result });
  tx.change({ operation: null, lastResult: result });
  tx.announced = null;

  // A sent message has no caller to prompt again for it, so it is never left on an idle lane.
  if (tx.state.inbox.some(({ sendId }) => sendId !== undefined))
    beginRun(tx, {}, { messages: [], limits: config.limits });
  tx.onCommit(() => lane.drive?.release(result));
}

/** The run's last response, if the transcript still holds it. */
export function lastResponse({
  lane,
  placed,
  operation,
}: Pick<Transaction, "lane" | "placed" | "operation">): AssistantMessage | undefined {
  const { lastResponseId } = operation.state.tally;
  if (lastResponseId === undefined) return undefined;
  const named = ({ id }: { id: string }) => id === lastResponseId;
  const entry = placed.find(named) ?? lane.transcript.findLast(named);
  return entry?.type === "message" && entry.message.role === "assistant" ? entry.message : undefined;
}
