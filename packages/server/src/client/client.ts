import type {
  Attribution,
  Command,
  CommandOptions,
  Context,
  Entry,
  FoundRuns,
  LaneChoice,
  Retried,
  RetryQuery,
  RunQuery,
  Spend,
  SpendQuery,
} from "keelson";
import type * as Read from "keelson/read";
import {
  type AsUser,
  type ClientCommand,
  type ListedRun,
  type Reply,
  type ServerInfo,
  type SessionDetail,
  type SessionPage,
  type SessionPageQuery,
  toSegment,
  type UserContent,
} from "../protocol.ts";
import { checkClientCommand, checkId, contextIn, only, withOptions } from "./check-call.ts";
import { type ClientOptions, createTransport } from "./transport.ts";
import { type LaneUpdate, type WatchOptions, watchLane } from "./watch.ts";

type Method<Kind extends Command["kind"], Subject extends unknown[] = []> = (
  ...args: [
    sessionId: string,
    ...Subject,
    options?: Omit<CommandOptions<Kind>, keyof Attribution>,
    context?: Context,
  ]
) => Promise<Reply<Kind>>;

/** The API, typed. A call throws `ApiError` if it is refused. Its context's signal never aborts a run. */
export interface Client {
  info(context?: Context): Promise<ServerInfo>;
  sessions(query?: SessionPageQuery, context?: Context): Promise<SessionPage>;
  /** A page of runs across sessions, newest first. */
  findRuns(
    query?: RunQuery & { readonly withRetryable?: boolean },
    context?: Context,
  ): Promise<Omit<FoundRuns, "runs"> & { readonly runs: readonly ListedRun[] }>;
  spend(query?: SpendQuery, context?: Context): Promise<Spend>;
  /** Tries again each failed run of a page that is still the last of its lane. It is safe to repeat. */
  retry(query: RetryQuery, context?: Context): Promise<Retried>;
  /** A page of the approvals and external calls that wait, across sessions, oldest first. `brief` opens no session. */
  waits(
    query: Read.WaitQuery & { readonly brief: true },
    context?: Context,
  ): Promise<Read.WaitPage<Read.WaitPlace>>;
  waits(query?: Read.WaitQuery & { readonly brief?: false }, context?: Context): Promise<Read.WaitPage>;
  /** Whether such a wait is still open, or else how it ended and who ended it. */
  waitOutcome(
    sessionId: string,
    wait: Pick<Read.WaitPlace, "kind" | "invocationId">,
    context?: Context,
  ): Promise<Read.WaitOutcome>;
  /** A page of the quotas that are in use, fullest first. */
  quotas(query?: Read.QuotaQuery, context?: Context): Promise<Read.QuotaPage>;
  /** A page of the schedules, delayed messages, sleeps and timeouts of all sessions, soonest first, and the server's time. */
  upcoming(
    query?: Read.UpcomingQuery,
    context?: Context,
  ): Promise<Read.UpcomingPage & { readonly now: number }>;
  session(sessionId: string, context?: Context): Promise<SessionDetail>;
  /** Pages back through a branch, from an entry or else from a lane's tip. Only a page without `next` is the last. */
  entries(
    sessionId: string,
    query?: LaneChoice & { readonly from?: string; readonly limit?: number },
    context?: Context,
  ): Promise<Read.EntryPage>;
  /** One entry, whole. */
  entry(sessionId: string, entryId: string, context?: Context): Promise<Entry>;
  tree(sessionId: string, context?: Context): Promise<{ readonly branches: readonly Read.Branch[] }>;
  runs(
    sessionId: string,
    query?: LaneChoice & { readonly cursor?: string; readonly limit?: number },
    context?: Context,
  ): Promise<Read.RunPage>;
  timeline(sessionId: string, runId: string, context?: Context): Promise<Read.Timeline>;
  /** The lane now, and after each event, across lost connections and restarts. `break` ends it. */
  watch(sessionId: string, options?: WatchOptions, context?: Context): AsyncGenerator<LaneUpdate, void>;
  /** Gives any command, and resolves once it is durable. The methods below are short for this one. */
  execute<C extends ClientCommand>(
    sessionId: string,
    command: C,
    context?: Context,
  ): Promise<Reply<C["kind"]>>;
  /** Starts a run or queues for it. With an `id`, it is safe to repeat. */
  send: Method<"send", [message: UserContent]>;
  abort: Method<"abort">;
  approve: Method<"approve", [invocationId: string]>;
  deny: Method<"deny", [invocationId: string]>;
  /** Gives a call of an external tool its result. The first result stands. */
  resolve: Method<"resolve", [invocationId: string, result: unknown]>;
  /** Ends one `waitFor` of this name, or is kept for the next. With an `id`, it is safe to repeat. */
  signal: Method<"signal", [name: string, value?: unknown]>;
  /** Takes back a message that is queued, or that waits for its `notBefore`. */
  cancelQueued: Method<"cancelQueued", [entryId: string]>;
  /** Sends a message at each time that `cron` names. It replaces the session's schedule of that name. */
  schedule(
    sessionId: string,
    name: string,
    options: AsUser<CommandOptions<"schedule">>,
    context?: Context,
  ): Promise<Reply<"schedule">>;
  unschedule(sessionId: string, name: string, context?: Context): Promise<Reply<"unschedule">>;
  /** Asks the model again, with no new message: after a failure, or from `at` to regenerate an answer. */
  continue: Method<"continue">;
  /** Replaces older history with a summary, in what the model sees. */
  compact: Method<"compact">;
  /** Erases an entry's content and its copies for good. */
  redact(sessionId: string, entryId: string, context?: Context): Promise<Reply<"redact">>;
  /** Stops the session's work, and erases it. */
  delete(sessionId: string, context?: Context): Promise<Reply<"delete">>;
}

const SESSION_FILTERS = [
  "prefix",
  "pending",
  "status",
  "lastRunFailed",
  "activeSince",
  "activeBefore",
] as const;
const SCOPE = ["since", "until", "actor", "prefix"] as const;

/** A client of the API, for browsers and for Node. */
export function createClient(options: ClientOptions): Client {
  only(options, "url", "token", "fetch");
  const transport = createTransport(options);
  const at = (sessionId: string, rest = "") => `/sessions/${toSegment(checkId(sessionId))}${rest}`;
  const get = async <T>(path: string, query: object, last: [context?: Context]) =>
    (await (await transport(path, { query }, contextIn(last))).json()) as T;
  const execute: Client["execute"] = async (id, command, ...last) => {
    const { kind, ...body } = checkClientCommand(command);
    return (await (await transport(at(id, `/${kind}`), { body }, contextIn(last))).json()) as never;
  };
  return {
    info: async (...last) => get("", {}, last),
    sessions: async (query, ...last) =>
      get("/sessions", only(query, ...SESSION_FILTERS, "order", "cursor", "limit"), last),
    findRuns: async (query, ...last) =>
      get("/runs", only(query, ...SCOPE, "status", "limit", "cursor", "withRetryable"), last),
    spend: async (query, ...last) => get("/spend", only(query, ...SCOPE, "groupBy", "per", "top"), last),
    async retry(query, ...last) {
      const body = only(query, ...SCOPE, "limit", "cursor");
      return (await (await transport("/retry", { body }, contextIn(last))).json()) as Retried;
    },
    waits: async (query?: Read.WaitQuery & { readonly brief?: boolean }, ...last: [context?: Context]) =>
      get<Read.WaitPage>("/waits", only(query, "prefix", "limit", "cursor", "brief"), last),
    waitOutcome: async (id, wait, ...last) =>
      get(
        at(id, `/waits/${toSegment(checkId(wait?.kind))}/${toSegment(checkId(wait.invocationId))}`),
        {},
        last,
      ),
    quotas: async (query, ...last) =>
      get("/quotas", only(query, "prefix", "keyPrefix", "limit", "cursor"), last),
    upcoming: async (query, ...last) =>
      get("/upcoming", only(query, "prefix", "kind", "limit", "cursor"), last),
    session: async (id, ...last) => get(at(id), {}, last),
    entries: async (id, query, ...last) =>
      get(at(id, "/entries"), only(query, "lane", "from", "limit"), last),
    entry: async (id, entryId, ...last) => get(at(id, `/entries/${toSegment(checkId(entryId))}`), {}, last),
    tree: async (id, ...last) => get(at(id, "/tree"), {}, last),
    runs: async (id, query, ...last) => get(at(id, "/runs"), only(query, "lane", "cursor", "limit"), last),
    timeline: async (id, runId, ...last) => get(at(id, `/runs/${toSegment(checkId(runId))}`), {}, last),
    async *watch(id, more, ...last) {
      yield* watchLane(
        transport,
        at(id, "/watch"),
        only(more, "lane", "tail", "onDisconnect"),
        contextIn(last),
      );
    },
    execute,
    send: async (id, message, more, ...last) =>
      execute(id, withOptions({ kind: "send", message }, more), ...last),
    abort: async (id, more, ...last) => execute(id, withOptions({ kind: "abort" }, more), ...last),
    approve: async (id, invocationId, more, ...last) =>
      execute(id, withOptions({ kind: "approve", invocationId }, more), ...last),
    deny: async (id, invocationId, more, ...last) =>
      execute(id, withOptions({ kind: "deny", invocationId }, more), ...last),
    resolve: async (id, invocationId, result, more, ...last) =>
      execute(id, withOptions({ kind: "resolve", invocationId, result }, more), ...last),
    signal: async (id, name, value, more, ...last) =>
      execute(id, withOptions({ kind: "signal", name, value }, more), ...last),
    cancelQueued: async (id, entryId, more, ...last) =>
      execute(id, withOptions({ kind: "cancelQueued", entryId }, more), ...last),
    schedule: async (id, name, more, ...last) =>
      execute(id, withOptions({ kind: "schedule", name }, more), ...last),
    unschedule: async (id, name, ...last) => execute(id, { kind: "unschedule", name }, ...last),
    continue: async (id, more, ...last) => execute(id, withOptions({ kind: "continue" }, more), ...last),
    redact: async (id, entryId, ...last) => execute(id, { kind: "redact", entryId }, ...last),
    compact: async (id, more, ...last) => execute(id, withOptions({ kind: "compact" }, more), ...last),
    delete: async (id, ...last) => execute(id, { kind: "delete" }, ...last),
  };
}
