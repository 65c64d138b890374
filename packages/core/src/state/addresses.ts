import {
  dueRow,
  type Figures,
  indexRow,
  type JsonValue,
  list,
  PENDING_NAMESPACE,
  timeKey,
  type ValueAddress,
  value,
} from "@keelson/session";
import type { Frame } from "../frames.ts";
import type { BackgroundSubagent, Budget } from "./background.ts";
import type { InboxItem } from "./inbox.ts";
import type { Delegation, DelegationEnd, Mark } from "./marks.ts";
import type { OperationKind, OperationMeta, OperationPhase, OperationScope, Tally } from "./operation.ts";
import type { OperationResult } from "./outcome.ts";
import type { Capture, Limits } from "./settings.ts";
import type { KeptSignal, SignalBody, SignalTally } from "./signal.ts";
import type { DelayedMessage, Schedule, Timer, TimerPlace, TimerTally } from "./timers.ts";
import type { ExternalResult, ToolCallState, ToolOutput } from "./tool-batch.ts";
import type { Wait } from "./wait.ts";

/** A state without the parts that are stored apart because they change at another pace. */
export type StoredState = Pick<OperationScope, "control" | "turn"> &
  (
    | Exclude<OperationPhase, { at: "tools" }>
    | {
        readonly at: "tools";
        readonly responseId: string;
        readonly sequential: boolean;
        readonly callCount: number;
        /** Most batches have no other. The rest are values of their own, so that one call's step rewrites no more. */
        readonly firstCall?: ToolCallState;
      }
  );

/** A tally as a lane's head holds it. That is written twice a turn, so its usage is in the short form. */
export type StoredTally = Omit<Tally, "usage"> & { readonly usage: Figures };

/** An admission, with what its request asked for. */
type StoredAdmission = Admission & {
  readonly fingerprint: string;
  /** Those of a run's limits that were not its agent's, for a replay. */
  readonly limits?: Partial<Limits>;
};

/** A result that names its final message instead of copying it. */
export type StoredResult = Omit<OperationResult, "finalMessage"> & {
  readonly finalEntryId?: string;
  readonly unpricedTokens?: number;
  /** The operation that ended before it on its lane, or null if none did. Format 1 has no such link. */
  readonly previousId?: string | null;
};

/** The record that an operation was accepted. */
export interface Admission {
  readonly operationId: string;
  readonly lane: string;
  readonly kind: OperationKind;
  readonly startedAt: number;
}

/** What became of a message given to `send`. */
export interface SendRecord {
  readonly lane: string;
  readonly entryId: string;
  /** The operation that placed it or drained it. */
  readonly runId?: string;
  /** Its timer has yet to deliver it. */
  readonly delayed?: true;
  readonly cancelled?: boolean;
  /** Of a delayed or cancelled message, which is in no queue or history to compare a repeat with. */
  readonly fingerprint?: string;
}

/** The index's row for a wait. It holds no text of the session's. */
export interface WaitRow {
  readonly lane: string;
  readonly runId: string;
  readonly until?: number;
}

/** Where the runtime keeps its state. An omitted last argument gives the prefix for a scan. */
export const addresses = {
  // The lane's name is quoted, so that no lane's prefix is the start of another's.
  inboxItem: (lane: string, entryId = "") =>
    value<InboxItem>("keelson.inbox", `${JSON.stringify(lane)}/${entryId}`),
  schedule: (lane: string, key = "") => value<Schedule>("keelson.timer", `${JSON.stringify(lane)}/${key}`),
  /** Their keys are in order of delivery. */
  delayed: (queueId: string, place?: TimerPlace) =>
    value<DelayedMessage>(
      "keelson.timer",
      `${queueId}/${place ? `${timeKey(place.at)}/${timeKey(place.seq)}` : ""}`,
    ),
  delayedPlace: (lane: string, entryId: string) =>
    value<TimerPlace>("keelson.timer.place", `${JSON.stringify(lane)}/${entryId}`),
  /** The lane that has the session's schedule of this name. */
  scheduleLane: (name: string) => value<string>("keelson.schedule", name),
  background: (lane: string) => value<readonly BackgroundSubagent[]>("keelson.background", lane),
  budgets: (lane: string) => value<Readonly<Record<string, Budget>>>("keelson.budgets", lane),

  // Owned by an open operation, and gone when it ends.
  pending: (lane: string) => value<string>(PENDING_NAMESPACE, `lane/${lane}`),
  meta: (operationId: string) => value<OperationMeta>("keelson.op.meta", operationId),
  state: (operationId: string) => value<StoredState>("keelson.op.state", operationId),
  /** Only while it is not the one in `meta`. */
  capture: (operationId: string) => value<Capture>("keelson.op.capture", operationId),
  /** Only of an operation that began in format 1. Any other's is in its lane's head. */
  tally: (operationId: string) => value<Tally>("keelson.op.tally", operationId),
  frames: (responseId: string) => list<readonly Frame[]>("keelson.op.frames", responseId),
  call: (responseId: string, index: number | "" = "") =>
    value<ToolCallState>("keelson.op.call", `${responseId}/${index}`),
  toolCheckpoint: (invocationId: string) => value<ToolOutput>("keelson.op.checkpoint", invocationId),
  // A memo is boxed, because a step that returns nothing is done too.
  memo: (invocationId: string, name = "") =>
    value<{ readonly value?: JsonValue }>("keelson.op.memo", `${invocationId}/${name}`),
  /** A result from `resolve`, until its call has its outcome. */
  externalResult: (invocationId: string) => value<ExternalResult>("keelson.op.external", invocationId),

  // Signals that no wait has taken. The name is quoted, as a lane's is.
  keptSignal: (name?: string, seq: number | "" = "") =>
    value<KeptSignal>("keelson.signal.kept", name === undefined ? "" : `${JSON.stringify(name)}/${seq}`),
  signalBody: (seq: number) => value<SignalBody>("keelson.signal.body", `${seq}`),
  signalTally: value<SignalTally>("keelson.signal.tally", ""),

  // Kept for good: they make repeated calls harmless.
  admission: (operationId: string) => value<StoredAdmission>("keelson.admission", operationId),
  /** When anything in the session was last redacted. */
  redactedAt: value<number>("keelson.redacted"),
  result: (operationId: string) => value<StoredResult>("keelson.result", operationId),
  send: (sendId: string) => value<SendRecord>("keelson.send", sendId),
  /** The fingerprint of a signal's name and value. */
  signalId: (id: string) => value<string>("keelson.signal", id),
  /** The fingerprint of what `resolve` was given. */
  resolved: (invocationId: string) => value<string>("keelson.resolved", invocationId),

  // Kept for good, and read only to be shown. The operation's id is quoted, as a lane's name is.
  mark: (operationId?: string, seq: number | "" = "") =>
    value<Mark>("keelson.mark", operationId === undefined ? "" : `${JSON.stringify(operationId)}/${seq}`),
  delegation: (runId: string) => value<Delegation>("keelson.subagent", runId),
  delegationEnd: (runId: string) => value<DelegationEnd>("keelson.subagent.end", runId),

  /** An address that has answered this session, by its fingerprint. If it cannot be reached later, it is down. */
  endpoint: (fingerprint: string) => value<true>("keelson.endpoint", fingerprint),
  /** The reply to a `continue` that released a session, and so began no operation under its id. */
  release: (operationId: string) => value<Admission>("keelson.release", operationId),

  /** A result that the application has not acknowledged. It holds the operation's id. */
  outbox: (operationId = "") => value<string>(PENDING_NAMESPACE, `result/${operationId}`),
  /** An idle lane that holds sent messages. It holds the id that their run will have. */
  sent: (lane: string) => value<string>(PENDING_NAMESPACE, `sent/${lane}`),
  /** From when a lane has a timer to deliver. Its key starts as `pending`'s does, so one scan finds both. */
  timersMark: (lane: string) => value<number>(PENDING_NAMESPACE, `lane.timers/${lane}`),

  // Rows of the store's index.
  sentDue: (lane: string) => dueRow(0, `sent/${lane}`),
  laneDue: (at: number, lane: string) => dueRow(at, `lane/${lane}`),
  timersDue: (at: number, lane: string) => dueRow(at, `lane.timers/${lane}`),
  resultDue: (operationId: string) => dueRow(0, `result/${operationId}`),
  /** @param id The call that waits, or else the operation. */
  wait: (kind: Wait["kind"], id: string) => indexRow<WaitRow>(`wait/${kind}/${id}`),
  /** A question that `onWait` has not heard, by its `questionId`. Like a due row it holds a time, which is 0. */
  untold: (questionId = "") => indexRow<number>(`untold/${questionId}`),
};

/** Where one of a lane's timers is stored. */
export function timerAddress(lane: string, { queueId }: TimerTally, timer: Timer): ValueAddress<Timer> {
  return timer.kind === "schedule"
    ? addresses.schedule(lane, timer.key)
    : addresses.delayed(queueId as string, timer);
}
