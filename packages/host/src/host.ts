// What every host offers, and the calls that are the same wherever its sessions run.
import {
  type Admission,
  type Command,
  type CommandOptions,
  checkCommand,
  checkCommandOptions,
  type OperationResult,
  readResult,
} from "@keelson/core/internal";
import {
  answerReader,
  type Clock,
  checkRecurrence,
  compileSchema,
  type DecisionOptions,
  type Infer,
  nextSlot,
  type Schema,
  type SendReceipt,
  typedOutcome,
  type Watch,
} from "@keelson/runtime";
import {
  BACKGROUND_CONTEXT,
  Closed,
  type Context,
  checkName,
  checkOptions,
  enterContext,
  err,
  InvalidInput,
  type JsonValue,
  MAIN_LANE,
  type MessageInput,
  newId,
  ok,
  type Repo,
  type Result,
  SessionInUse,
  SessionNotFound,
} from "@keelson/session";
import { Mutex } from "async-mutex";
import { SessionSetAside } from "./exits/set-aside.ts";
import type { ResultReader } from "./follow.ts";
import { checkWhole } from "./options.ts";
import type { CommandReplies } from "./replies.ts";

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
  /** Replaces an idle lane's older history with a summary, in what the model sees. */
  compact(
    sessionId: string,
    options?: CommandOptions<"compact">,
    context?: Context,
  ): Promise<CommandResult<"compact">>;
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

/** What differs between one kind of host and another. Its arguments have been checked. */
export interface HostBackend {
  readonly repo: Repo;
  readonly clock: Clock;
  /** Has the command dispatched where its session runs, and gives the reply. It may throw a refusal. */
  apply(sessionId: string, command: Command, context: Context): Promise<CommandReplies[Command["kind"]]>;
  /** Waits until `read` has a result, and that is durable. */
  awaitResult(sessionId: string, read: ResultReader, context: Context): Promise<OperationResult>;
  watch(sessionId: string, lane: string): Promise<HostWatch>;
  /** Called once. */
  close(timeoutMs: number): Promise<void>;
}

/** The `Host` over a backend. */
export function hostOver(backend: HostBackend): Host {
  let closing: Promise<void> | undefined;
  const cronChecks = new Mutex();

  /** To read cron text is to wait for its library, and the calls that come meanwhile must not overtake that one. */
  const apply: HostBackend["apply"] = async (sessionId, command, context) => {
    if (command.kind === "schedule" || cronChecks.isLocked()) {
      const release = await cronChecks.acquire();
      try {
        if (command.kind === "schedule")
          await nextSlot(checkRecurrence(command.cron, command.timezone), backend.clock.now());
        // Not awaited, so the next call goes on as soon as this one has its place.
        return backend.apply(sessionId, command, context);
      } finally {
        release();
      }
    }
    return backend.apply(sessionId, command, context);
  };

  /** The command is checked before its session is made, so that a refusal leaves nothing behind. */
  async function execute(
    sessionId: string,
    input: () => unknown,
    context: Context = BACKGROUND_CONTEXT,
    output?: Schema,
  ) {
    try {
      enterContext(context);
      const command = withId(checkCommand(input(), backend.clock.now()));
      if (command.kind === "send" && command.output) compileSchema(command.output, OUTPUT);
      const reply = await apply(checkName(sessionId, "A session id"), command, context);
      return reply.ok ? ok(receipt(backend, sessionId, command.kind, reply.value, output)) : reply;
    } catch (error) {
      if (!isRefusal(error) || error === context?.abortSignal?.reason) throw error;
      return err(error);
    }
  }

  const call = <T>(
    sessionId: string,
    head: Pick<Command, "kind"> & Record<string, unknown>,
    options: object = {},
    context?: Context,
  ) => {
    const output = (options as HostSendOptions | null)?.output;
    const command = () => ({
      ...checkCommandOptions(head.kind, options),
      ...(output !== undefined && { output: compileSchema(output, OUTPUT).json }),
      ...head,
    });
    return execute(sessionId, command, context, output) as Promise<T>;
  };

  return {
    repo: backend.repo,
    execute: (id, command, context) => execute(id, () => command, context) as Promise<never>,
    send: (id: string, message: MessageInput, options?: HostSendOptions, context?: Context) =>
      call<never>(id, { kind: "send", message }, options, context),
    approve: (id, invocationId, options, context) =>
      call(id, { kind: "approve", invocationId }, options, context),
    deny: (id, invocationId, options, context) => call(id, { kind: "deny", invocationId }, options, context),
    resolve: (id, invocationId, result, options, context) =>
      call(id, { kind: "resolve", invocationId, result }, options, context),
    signal: (id, name, value, options, context) =>
      call(id, { kind: "signal", name, value }, options, context),
    cancelQueued: (id, entryId, options, context) =>
      call(id, { kind: "cancelQueued", entryId }, options, context),
    schedule: (id, name, options, context) => call(id, { kind: "schedule", name }, options, context),
    unschedule: (id, name, context) => call(id, { kind: "unschedule", name }, {}, context),
    abort: (id, options, context) => call(id, { kind: "abort" }, options, context),
    continue: (id, options, context) => call(id, { kind: "continue" }, options, context),
    compact: (id, options, context) => call(id, { kind: "compact" }, options, context),

    async watch(sessionId, choice = {}, context = BACKGROUND_CONTEXT) {
      enterContext(context);
      const { lane = MAIN_LANE } = checkOptions(choice, "watch", ["lane"]);
      return backend.watch(checkName(sessionId, "A session id"), checkName(lane, "A lane's name"));
    },

    async close(patience = {}) {
      const { timeoutMs = 30_000 } = checkOptions(patience, "close", ["timeoutMs"]);
      checkWhole("timeoutMs", timeoutMs, 0);
      closing ??= backend.close(timeoutMs);
      return closing;
    },
  };
}

const OUTPUT = "The output schema";

/** Whether an error kept a command from its session, and so is a call's result and no failure. */
export function isRefusal(error: unknown): error is HostRefusal | SessionNotFound {
  return [InvalidInput, SessionInUse, SessionNotFound, SessionSetAside, Closed].some(
    (type) => error instanceof type,
  );
}

/** Names what a command starts, so that it starts one thing even if it is applied twice. */
export function withId(command: Command): Command {
  if (command.kind === "send" || command.kind === "signal") return { id: newId(), ...command };
  return startsOperation(command.kind) ? ({ operationId: newId(), ...command } as Command) : command;
}

function startsOperation(kind: Command["kind"]): boolean {
  return kind === "continue" || kind === "compact";
}

/** Made apart from the call, so that a receipt which is kept holds neither the message nor the harness. */
function receipt(
  backend: HostBackend,
  sessionId: string,
  kind: Command["kind"],
  value: object | string,
  output?: Schema,
) {
  const waitFor =
    (read: ResultReader) =>
    async (context = BACKGROUND_CONTEXT) => {
      enterContext(context);
      const result = await backend.awaitResult(sessionId, read, context);
      return output ? typedOutcome(result, compileSchema(output, OUTPUT)) : result;
    };
  if (typeof value === "string") return value;
  const { id, operationId } = value as SendReceipt & Admission;
  if (kind === "send") return { ...value, answer: waitFor(answerReader(id)) };
  return startsOperation(kind)
    ? { ...value, result: waitFor((session) => readResult(session, operationId)) }
    : value;
}
