import type { Admission, Command } from "@keelson/core/internal";
import type {
  AbortRequest,
  ActorMismatch,
  AdmissionError,
  AgentLane,
  DecisionResult,
  LaneMoved,
  MissingIdentities,
  NothingToAbort,
  NothingToRetry,
  OperationMismatch,
  SendConflict,
  SendReceipt,
} from "@keelson/runtime";
import type { Closed, EntryNotFound, InvalidInput, Result, SessionNotFound } from "@keelson/session";
import type { SessionSetAside } from "./exits/set-aside.ts";
import type { LaneNotFound } from "./find-lane.ts";

/** What a harness replies to each kind of command. */
export interface CommandReplies {
  send: Result<
    Omit<SendReceipt, "answer">,
    InvalidInput | EntryNotFound | LaneMoved | MissingIdentities | SendConflict | Closed
  >;
  approve: DecisionResult;
  deny: DecisionResult;
  cancelQueued: LaneReply<"cancelQueued"> | Result<never, LaneNotFound>;
  resolve: LaneReply<"resolve">;
  signal: LaneReply<"signal">;
  schedule: LaneReply<"schedule">;
  unschedule: LaneReply<"unschedule">;
  delete: Result<{ readonly deleted: true }, SessionNotFound>;
  redact: LaneReply<"redact">;
  abort: Result<AbortRequest, LaneNotFound | ActorMismatch | NothingToAbort | OperationMismatch | Closed>;
  continue: Result<Admission, LaneNotFound | AdmissionError | NothingToRetry | SessionSetAside>;
  compact: Result<Admission, LaneNotFound | AdmissionError | SessionSetAside>;
}

type LaneReply<Kind extends Command["kind"] & keyof AgentLane> = Awaited<ReturnType<AgentLane[Kind]>>;

/** The reply to a command of any kind. */
export type Reply = CommandReplies[Command["kind"]];
