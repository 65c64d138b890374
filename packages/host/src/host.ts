import type { OperationResult } from "@keelson/core";
import type {
  AbortRequest,
  ApprovalConflict,
  ApprovalNotFound,
  DecisionOptions,
  MessageInput,
  MissingIdentities,
  NothingToAbort,
  OperationMismatch,
  SendConflict,
  SendOptions,
  SendReceipt,
  Watch,
} from "@keelson/runtime";
import type {
  ApprovalDecision,
  Closed,
  Context,
  InvalidInput,
  Repo,
  Result,
  SessionInUse,
  SessionNotFound,
} from "@keelson/session";
import type { LaneNotFound } from "./errors.ts";

/** Picks a lane of a session. */
export interface LaneChoice {
  /** Defaults to `main`. */
  readonly lane?: string;
}

/** The options of `host.send`. */
export interface HostSendOptions extends LaneChoice, Omit<SendOptions, "drive"> {}

/** The options of `host.abort`. */
export interface HostAbortOptions extends LaneChoice {
  /** Aborts only this operation, so that a late click cannot stop the next one. */
  readonly operationId?: string;
}

/** What any call that changes a session can be refused with. */
export type HostRefusal = InvalidInput | SessionInUse | Closed;

/** What `host.send` gives. */
export type HostSendResult = Result<SendReceipt, HostRefusal | MissingIdentities | SendConflict>;

/** What `host.approve` and `host.deny` give: the decision that stands. */
export type HostDecisionResult = Result<
  ApprovalDecision,
  HostRefusal | SessionNotFound | ApprovalNotFound | ApprovalConflict
>;

/** What `host.abort` gives. */
export type HostAbortResult = Result<
  AbortRequest,
  HostRefusal | SessionNotFound | LaneNotFound | NothingToAbort | OperationMismatch
>;

/** A watch that outlasts any one opening of its session. A `resync` stands for what it could not follow. */
export interface HostWatch extends Watch {
  /**
   * Resolves once no more events will come: with nothing after `unsubscribe`, else with the reason (`Closed` when
   * the host closed, `SessionNotFound` when the session was deleted). It never rejects.
   */
  readonly ended: Promise<Error | undefined>;
}

/** Hears of a run that ended. It is called again, also after a crash, until it returns without throwing. */
export type ResultHandler = (result: OperationResult, sessionId: string) => unknown;

/**
 * Runs the sessions of a store, in one process or across machines. Each change is durable when its call resolves,
 * and the work goes on without the caller: a context's signal ends only that caller's wait.
 */
export interface Host {
  /** For listing sessions, and for reading history through `readOnly` views. The host does not close it. */
  readonly repo: Repo;
  /**
   * Starts a run with a message, or queues it if one is open, once for each `id`. It makes the session and the
   * lane if they do not exist. The receipt's `answer` waits through any suspension.
   */
  send(
    sessionId: string,
    message: MessageInput,
    options?: HostSendOptions,
    context?: Context,
  ): Promise<HostSendResult>;
  /** Lets a call of any lane run, and resumes its run. */
  approve(
    sessionId: string,
    invocationId: string,
    options?: Pick<DecisionOptions, "by">,
    context?: Context,
  ): Promise<HostDecisionResult>;
  /** Refuses a call of any lane, and resumes its run. */
  deny(
    sessionId: string,
    invocationId: string,
    options?: DecisionOptions,
    context?: Context,
  ): Promise<HostDecisionResult>;
  /** Asks a lane's operation to abort. It resolves once that is durable, and the operation then winds down. */
  abort(sessionId: string, options?: HostAbortOptions, context?: Context): Promise<HostAbortResult>;
  /**
   * A snapshot of a lane, and every event after it. Looking creates nothing and takes no lock.
   * @throws SessionNotFound, LaneNotFound, InvalidInput or Closed.
   */
  watch(sessionId: string, options?: LaneChoice, context?: Context): Promise<HostWatch>;
  /**
   * Starts no new effect, waits up to `timeoutMs` (30 s) for the running ones, and lets every session go.
   * Unfinished work stays pending for the next host.
   */
  close(options?: { readonly timeoutMs?: number }): Promise<void>;
}
