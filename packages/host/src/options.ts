import type { OperationResult, Question } from "@keelson/core/internal";
import {
  type AgentFields,
  type AgentHarness,
  type Clock,
  type Serving,
  type Supplying,
  systemClock,
  type ToolList,
} from "@keelson/runtime";
import { checkOptions, InvalidInput, type Repo } from "@keelson/session";

/** Hears of a run that ended. It is called again, also after a crash, until it returns without throwing. */
export type ResultHandler = (result: OperationResult, sessionId: string) => unknown;

/** Hears of a call that waits for a decision or a result. It is called again until it returns, or the wait ends. */
export type WaitHandler = (wait: Question, sessionId: string) => unknown;

/** The handlers of a session's outboxes. */
export type Handlers = Pick<HostOptions, "onResult" | "onWait">;

/** The harness options of a hosted session. The host sets the others. */
export type HostedAgent<ToolContext = unknown> = Omit<AgentFields<ToolContext>, "drive" | "outbox"> &
  Supplying<ToolContext>;

type Awaitable<T> = T | Promise<T>;

/** What `createHost` takes. */
export interface HostOptions<ToolContext = unknown, Tools extends ToolList = ToolList> {
  readonly repo: Repo;
  /** Asked each time that a session is opened. */
  readonly agent: (sessionId: string) => Awaitable<HostedAgent<ToolContext> & Serving<Tools>>;
  /** Called with each new harness before it does any work: the place to add hooks and listeners. */
  readonly onOpen?: (harness: AgentHarness, sessionId: string) => unknown;
  /** Called at least once for each run that ends. The session stays pending until it returns. */
  readonly onResult?: ResultHandler;
  /** Called at least once for each approval and each call of an external tool, unless its wait has ended by then. */
  readonly onWait?: WaitHandler;
  /** Hears of failures that have no caller. By default they go to standard error. */
  readonly onError?: (error: unknown, sessionId: string | undefined) => unknown;
  /** How many sessions work at once (100). As many again may be open without working. */
  readonly concurrency?: number;
  /** How long a session stays open with nothing to do (10,000). */
  readonly idleMs?: number;
  /** How often the store is searched for what other processes have changed (5,000). */
  readonly scanMs?: number;
  /** Also the default clock of every harness. */
  readonly clock?: Clock;
}

/** Options, checked and with their defaults. */
export type Settings = ReturnType<typeof resolveSettings>;

/** @throws InvalidInput */
export function resolveSettings(options: HostOptions) {
  checkOptions(options, "createHost", [
    "repo",
    "agent",
    "onOpen",
    "onResult",
    "onWait",
    "onError",
    "concurrency",
    "idleMs",
    "scanMs",
    "clock",
  ]);
  const { concurrency = 100, idleMs = 10_000, scanMs = 5000, clock = systemClock } = options;
  if (typeof options.repo?.open !== "function") {
    throw new InvalidInput("The host needs a `repo`. Await sqliteRepo or jsonlRepo for one.");
  }
  if (typeof options.agent !== "function") {
    throw new InvalidInput("The host needs an `agent` function. Pass one such as () => ({ model, tools }).");
  }
  checkCallbacks(options);
  checkWhole("concurrency", concurrency, 1);
  checkWhole("idleMs", idleMs, 0);
  checkWhole("scanMs", scanMs, 1);
  return { ...options, concurrency, idleMs, scanMs, clock, report: errorReporter(options.onError) };
}

/** @throws InvalidInput if a callback is no function, which would otherwise fail for each session in turn. */
export function checkCallbacks(options: Pick<HostOptions, keyof Handlers | "onOpen" | "onError">): void {
  for (const name of ["onOpen", "onResult", "onWait", "onError"] as const) {
    if (options[name] && typeof options[name] !== "function")
      throw new InvalidInput(`${name} is not a function. Pass one, or leave it out.`);
  }
}

/** @throws InvalidInput unless the option is a whole number of at least `least`. */
export function checkWhole(name: string, value: number, least: number): void {
  if (Number.isSafeInteger(value) && value >= least) return;
  throw new InvalidInput(`${name} is ${String(value)}. Pass a whole number of at least ${least}.`);
}

/** Hands failures to `onError` and never throws. Without one, or if it fails itself, they go to standard error. */
export function errorReporter(onError: HostOptions["onError"] = printError) {
  return (error: unknown, sessionId?: string): void => {
    (async () => onError(error, sessionId))().catch((failure: unknown) => printError(failure, sessionId));
  };
}

function printError(error: unknown, sessionId: string | undefined): void {
  const where = sessionId === undefined ? "its store" : `session ${JSON.stringify(sessionId)}`;
  console.error("%s", `Keelson's host had an error in ${where}.`, error);
}
