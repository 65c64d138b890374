// The calls of a host that are the same wherever its sessions run.
import {
  type Admission,
  addresses,
  type Command,
  checkCommand,
  checkCommandOptions,
  type OperationResult,
  readResult,
} from "@keelson/core/internal";
import {
  answerReader,
  type Clock,
  checkLimits,
  checkRecurrence,
  compileSchema,
  nextSlot,
  observeWaits,
  type Schema,
  type SendReceipt,
  stopwatch,
  typedOutcome,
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
  MAIN_LANE,
  type MessageInput,
  newId,
  ok,
  type Repo,
  SessionInUse,
  SessionNotFound,
  unwrap,
} from "@keelson/session";
import { SessionSetAside } from "./exits/set-aside.ts";
import type { ResultReader } from "./follow.ts";
import { storeHealth } from "./health.ts";
import type { Host, HostRefusal, HostSendOptions, HostWatch } from "./host.ts";
import { checkWhole } from "./options.ts";
import type { CommandReplies } from "./replies.ts";
import { retryFailed } from "./retry-failed.ts";

/** What differs between one kind of host and another. Its arguments have been checked. */
export interface HostBackend {
  readonly repo: Repo;
  readonly clock: Clock;
  /** Has the command dispatched where its session runs, and gives the reply. It may throw a refusal. */
  apply(sessionId: string, command: Command, context: Context): Promise<CommandReplies[Command["kind"]]>;
  /** Waits until `read` has a result, and that is durable. */
  awaitResult(sessionId: string, read: ResultReader, context: Context): Promise<OperationResult>;
  watch(sessionId: string, lane: string, tail?: number): Promise<HostWatch>;
  /** Called once. */
  close(timeoutMs: number): Promise<void>;
}

/** The `Host` over a backend. */
export function hostOver(backend: HostBackend): Host {
  let closing: Promise<void> | undefined;
  const checkStore = storeHealth(backend.repo, backend.clock);
  const stopObserving = observeWaits(backend.repo);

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
      if (command.kind === "send" && command.limits) checkLimits(command.limits);
      if (command.kind === "schedule")
        nextSlot(checkRecurrence(command.cron, command.timezone), backend.clock.now());
      const reply = await applyTimed(backend, checkName(sessionId, "A session id"), command, context);
      return reply.ok ? ok(receipt(backend, sessionId, command, reply.value, output)) : reply;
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
    retry: (query, context) =>
      retryFailed(
        backend.repo,
        query,
        (id, command) => execute(id, () => command, context).then(unwrap),
        context,
      ),
    compact: (id, options, context) => call(id, { kind: "compact" }, options, context),
    delete: (id, context) => call(id, { kind: "delete" }, {}, context),
    redact: (id, entryId, context) => call(id, { kind: "redact", entryId }, {}, context),

    async watch(sessionId, choice = {}, context = BACKGROUND_CONTEXT) {
      enterContext(context);
      const { lane = MAIN_LANE, tail } = checkOptions(choice, "watch", ["lane", "tail"]);
      if (tail !== undefined) checkWhole("tail", tail, 1);
      return backend.watch(checkName(sessionId, "A session id"), checkName(lane, "A lane's name"), tail);
    },

    async health() {
      const health = closing ? undefined : await checkStore();
      return health && !closing ? health : { ok: false, reason: "closing" };
    },

    async close(patience = {}) {
      const { timeoutMs = 30_000 } = checkOptions(patience, "close", ["timeoutMs"]);
      checkWhole("timeoutMs", timeoutMs, 0);
      stopObserving();
      closing ??= backend.close(timeoutMs);
      return closing;
    },
  };
}

const OUTPUT = "The output schema";

/** On a cluster, this time holds the command's wait for a worker. */
async function applyTimed(backend: HostBackend, sessionId: string, command: Command, context: Context) {
  const recordDuration = stopwatch("commandDuration");
  let errorType: string | undefined;
  try {
    const reply = await backend.apply(sessionId, command, context);
    if (!reply.ok) errorType = reply.error.name;
    return reply;
  } catch (error) {
    errorType = error instanceof Error ? error.name : "_OTHER";
    throw error;
  } finally {
    recordDuration(() => ({ "keelson.command": command.kind }), errorType);
  }
}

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
  { kind, operationId: askedId }: Pick<Command, "kind"> & { readonly operationId?: string },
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
  const read: ResultReader = async (session) => {
    const result = await readResult(session, operationId);
    // An admission is kept for good, so a session without it is a later one of the same id. A release may have none yet.
    if (result || operationId !== askedId || (await session.getValue(addresses.admission(operationId))))
      return result;
    throw new SessionNotFound(sessionId, "deleted");
  };
  return startsOperation(kind) ? { ...value, result: waitFor(read) } : value;
}
