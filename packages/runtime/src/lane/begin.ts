import {
  type Admission,
  addresses,
  dueAtAcceptance,
  type Limits,
  type OperationMeta,
  type OperationPhase,
  type OperationProgress,
  type StartedOperation,
  type TurnMarks,
} from "@keelson/core/internal";
import { newEntryId, newId, write, ZERO_USAGE } from "@keelson/session";
import { captureOf } from "./configuration.ts";
import { takeItems } from "./inbox.ts";
import { currentProgress } from "./observe.ts";
import type { RunPlan } from "./request.ts";
import type { Transaction } from "./transaction.ts";

/** Names an operation that is about to begin, and the request that asked for it. */
export interface Origin {
  readonly operationId?: string;
  readonly fingerprint?: string;
  /** Where the tip stood, if the accepting commit has moved it. */
  readonly fromTipId?: string | null;
}

/** Opens an operation on an idle lane. The caller emits its start event. */
export function beginOperation(
  tx: Transaction,
  { operationId: id = newId(), fingerprint = "", fromTipId = tx.state.tipId }: Origin,
  {
    limits = tx.lane.hub.config.limits,
    ...own
  }: Omit<OperationMeta, "id" | "startedAt" | "fromTipId" | "settings"> & { readonly limits?: Limits },
  phase: OperationPhase,
  turn: TurnMarks = {},
): StartedOperation {
  const { lane, now: startedAt } = tx;
  const { steeringMode, followUpMode, toolExecution, compaction } = lane.hub.config;
  const settings = { steeringMode, followUpMode, toolExecution, limits, compaction };
  const meta = { id, startedAt, fromTipId, ...own, settings };
  const tally = { turns: 0, usage: ZERO_USAGE, reminders: 0 };
  tx.change({
    operation: {
      meta,
      state: { ...phase, control: { status: "running" }, capture: captureOf(lane), tally, turn },
    },
  });

  tx.write(write.set(addresses.admission(id), { ...admissionOf(tx), fingerprint }));
  tx.onCommit(() => {
    lane.undriven = id;
  });
  const progress = currentProgress(lane, tx.state) as OperationProgress;
  tx.announced = progress;
  return { id, kind: meta.kind, startedAt, ...progress };
}

/** Opens a run: places the input that waited for it, then its prompt. No hook runs and no effect starts. */
export function beginRun(tx: Transaction, origin: Origin, run: RunPlan): void {
  const { config } = tx.lane.hub;
  const due = dueAtAcceptance(tx.state.inbox, config);
  const promptEntryIds = run.messages.map(() => newEntryId(tx.now));
  const meta = {
    kind: "run",
    limits: run.limits,
    promptEntryIds,
    outputSchema: run.outputSchema,
    parent: run.parent,
    outbox: config.options.outbox || undefined,
  } as const;
  const turn = { steered: due.some(({ kind }) => kind === "steer") || undefined };
  tx.emit({ type: "run_start", operation: beginOperation(tx, origin, meta, { at: "starting" }, turn) });
  for (const { body, entryId } of due) tx.place(body, entryId);
  for (const [index, message] of run.messages.entries())
    tx.place({ type: "message", message }, promptEntryIds[index]);
  takeItems(tx, due);
}

/** The admission of the open operation. */
export function admissionOf(tx: Transaction): Admission {
  const { id, kind, startedAt } = tx.operation.meta;
  return { operationId: id, lane: tx.state.name, kind, startedAt };
}
