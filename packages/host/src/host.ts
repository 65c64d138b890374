// What every host offers.
import type { Admission, Command, CommandOptions, OperationResult } from "@keelson/core/internal";
import type { DecisionOptions, Infer, Schema, SendReceipt, Watch } from "@keelson/runtime";
import type {
  Closed,
  Context,
  InvalidInput,
  JsonValue,
  MessageInput,
  Repo,
  Result,
  SessionInUse,
  SessionNotFound,
} from "@keelson/session";
import type { SessionSetAside } from "./exits/set-aside.ts";
import type { Health } from "./health.ts";
import type { CommandReplies } from "./replies.ts";
import type { Retried, RetryQuery } from "./retry-failed.ts";

/** Picks a lane of a session. */
export interface LaneChoice {
  /** Defaults to `main`. */
  readonly lane?: string;
}

/** The options of `host.send`. */
export interface HostSendOptions extends Omit<CommandOptions<"send">, "output"> {
  /** A schema that the answer must match. The message then gets a run of its own. */
  readonly output?: Schema;
}

/** The options of `host.abort`. */
export type HostAbortOptions = CommandOptions<"abort">;

/** What any call that changes a session can be refused with. */
export type HostRefusal = InvalidInput | SessionInUse | SessionSetAside | Closed;

/** An operation that was durably accepted. */
export interface OperationReceipt extends Admission {
  /** Waits for the operation's end, through any suspension. */
  result(context?: Context): Promise<OperationResult>;
}

type Reply<Kind extends Command["kind"], Ok> = Extract<CommandReplies[Kind], { ok: Ok }>;

/** What `host.send` gives. */
export type HostSendResult<Output = JsonValue> = Result<
  Omit<SendReceipt, "answer"> & { answer(context?: Context): Promise<OperationResult<Output>> },
  HostRefusal | Reply<"send", false>["error"]
>;

/** What a host gives for a command: the harness's reply, as a receipt if there is an end to wait for. */
export type CommandResult<Kind extends Command["kind"] = Command["kind"]> = Kind extends "send"
  ? HostSendResult
  : Result<
      Reply<Kind, true>["value"] extends Admission ? OperationReceipt : Reply<Kind, true>["value"],
      HostRefusal | SessionNotFound | Reply<Kind, false>["error"]
    >;

type CommandMethod<Kind extends Command["kind"], Subjects extends unknown[]> = (
  ...args: [sessionId: string, ...Subjects, options?: CommandOptions<Kind>, context?: Context]
) => Promise<CommandResult<Kind>>;

/** What `host.approve` and `host.deny` give: the decision that stands. */
export type HostDecisionResult = CommandResult<"approve">;

/** What `host.abort` gives. */
export type HostAbortResult = CommandResult<"abort">;

/** The options of a host's `watch`. */
export interface HostWatchOptions extends LaneChoice {
  /** Cuts each snapshot's transcript to this many entries, so that a long history need not be read. */
  readonly tail?: number;
}

/** A watch that outlasts any one opening of its session. A `resync` stands for what it could not follow. */
export interface HostWatch extends Watch {
  /**
   * Resolves once no more events will come: with nothing after `unsubscribe`, else with the reason (`Closed` when
   * the host closed, `SessionNotFound` when the session was deleted). It never rejects.
   */
  readonly ended: Promise<Error | undefined>;
}

/**
 * Runs the sessions of a store, in one process or across machines. Each change is durable when its call resolves,
 * and the work goes on without the caller: a context's signal ends only that caller's wait.
 */
export interface Host {
  /** For listing sessions, and for reading history through `readOnly` views. The host does not close it. */
  readonly repo: Repo;
  /** Checks and applies any command. The calls below are short for it. */
  execute<C extends Command>(
    sessionId: string,
    command: C,
    context?: Context,
  ): Promise<CommandResult<C["kind"]>>;
  /**
   * Starts a run with a message, or queues it if one is open, once for each `id`. It makes the session and the
   * lane if they do not exist. The receipt's `answer` waits through any suspension.
   */
  send<const S extends Schema>(
    sessionId: string,
    message: MessageInput,
    options: HostSendOptions & { readonly output: S },
    context?: Context,
  ): Promise<HostSendResult<Infer<S>>>;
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
    options?: CommandOptions<"approve">,
    context?: Context,
  ): Promise<HostDecisionResult>;
  /** Refuses a call of any lane, and resumes its run. */
  deny(
    sessionId: string,
    invocationId: string,
    options?: DecisionOptions,
    context?: Context,
  ): Promise<HostDecisionResult>;
  /** Gives a call of an external tool its result, and resumes its run. The first result stands. */
  resolve: CommandMethod<"resolve", [invocationId: string, result: unknown]>;
  /** Ends one `waitFor` of this name, or is kept for the next, once for each `id`. It makes no session. */
  signal: CommandMethod<"signal", [name: string, value?: unknown]>;
  /** Takes back a message that is queued, or that waits for its `notBefore`. */
  cancelQueued: CommandMethod<"cancelQueued", [entryId: string]>;
  /** Sends a message at each time that `cron` names. It makes the session, and replaces its schedule of that name. */
  schedule(
    sessionId: string,
    name: string,
    options: CommandOptions<"schedule">,
    context?: Context,
  ): Promise<CommandResult<"schedule">>;
  /** Removes the session's schedule of this name, if it has one. */
  unschedule(sessionId: string, name: string, context?: Context): Promise<CommandResult<"unschedule">>;
  /**
   * Asks a lane's operation to abort. It resolves once that is durable, and the operation then winds down. It also
   * releases a session that is set aside.
   */
  abort(sessionId: string, options?: HostAbortOptions, context?: Context): Promise<HostAbortResult>;
  /**
   * Runs the model on an idle lane's history: to retry a failed run, or with `at` to regenerate an answer. A session
   * that is set aside is released instead, and goes on where it stopped.
   */
  continue(
    sessionId: string,
    options?: CommandOptions<"continue">,
    context?: Context,
  ): Promise<CommandResult<"continue">>;
  /**
   * `continue` in bulk: tries again each failed run of a page that is still the last of its lane. It is safe to repeat.
   * @throws InvalidInput
   */
  retry(query: RetryQuery, context?: Context): Promise<Retried>;
  /** Replaces an idle lane's older history with a summary, in what the model sees. */
  compact(
    sessionId: string,
    options?: CommandOptions<"compact">,
    context?: Context,
  ): Promise<CommandResult<"compact">>;
  /**
   * Stops a session's work and erases it, whatever state it is in. Its results and waits go untold, and those who
   * wait for it or watch it get `SessionNotFound`. A later message under its id begins a new session.
   */
  delete(sessionId: string, context?: Context): Promise<CommandResult<"delete">>;
  /** Erases an entry's content and its copies for good. The lanes that hold it must be idle. */
  redact(sessionId: string, entryId: string, context?: Context): Promise<CommandResult<"redact">>;
  /**
   * A snapshot of a lane, and every event after it. Looking creates nothing and takes no lock.
   * @throws SessionNotFound, LaneNotFound, InvalidInput or Closed.
   */
  watch(sessionId: string, options?: HostWatchOptions, context?: Context): Promise<HostWatch>;
  /** Whether it can take work: it is not closing, and its store answers within three seconds. It never rejects. */
  health(): Promise<Health>;
  /**
   * Starts no new effect, waits up to `timeoutMs` (30 s) for the running ones, and lets every session go.
   * Unfinished work stays pending for the next host.
   */
  close(options?: { readonly timeoutMs?: number }): Promise<void>;
}
