import type {
  AbortRequest,
  ApprovalDecision,
  Context,
  DecisionOptions,
  HostAbortOptions,
  HostSendOptions,
  LaneChoice,
  SessionQuery,
} from "keelson";
import type { Branch, EntryPage, RunPage, Timeline } from "keelson/read";
import {
  type Sent,
  type ServerInfo,
  type SessionDetail,
  type SessionPage,
  toSegment,
  type UserContent,
} from "../protocol.ts";
import { checkId, contextIn, only } from "./check-call.ts";
import { type ClientOptions, createTransport } from "./transport.ts";
import { type LaneUpdate, type WatchOptions, watchLane } from "./watch.ts";

/** The API, typed. A call throws `ApiError` if it is refused. Its context's signal never aborts a run. */
export interface Client {
  info(context?: Context): Promise<ServerInfo>;
  sessions(query?: SessionQuery, context?: Context): Promise<SessionPage>;
  session(sessionId: string, context?: Context): Promise<SessionDetail>;
  /** Pages back through a branch, from an entry or else from a lane's tip. */
  entries(
    sessionId: string,
    query?: LaneChoice & { readonly from?: string; readonly limit?: number },
    context?: Context,
  ): Promise<EntryPage>;
  tree(sessionId: string, context?: Context): Promise<{ readonly branches: readonly Branch[] }>;
  runs(
    sessionId: string,
    query?: LaneChoice & { readonly cursor?: string; readonly limit?: number },
    context?: Context,
  ): Promise<RunPage>;
  timeline(sessionId: string, runId: string, context?: Context): Promise<Timeline>;
  /** The lane now, and after each event, across lost connections and restarts. `break` ends it. */
  watch(sessionId: string, options?: WatchOptions, context?: Context): AsyncGenerator<LaneUpdate, void>;
  /** Starts a run or queues for it. With an `id`, it is safe to repeat. */
  send(sessionId: string, message: UserContent, options?: HostSendOptions, context?: Context): Promise<Sent>;
  abort(sessionId: string, options?: HostAbortOptions, context?: Context): Promise<AbortRequest>;
  approve(
    sessionId: string,
    invocationId: string,
    options?: Pick<DecisionOptions, "by">,
    context?: Context,
  ): Promise<ApprovalDecision>;
  deny(
    sessionId: string,
    invocationId: string,
    options?: DecisionOptions,
    context?: Context,
  ): Promise<ApprovalDecision>;
}

/** A client of the API, for browsers and for Node. */
export function createClient(options: ClientOptions): Client {
  only(options, "url", "token", "fetch");
  const transport = createTransport(options);
  const at = (sessionId: string, rest = "") => `/sessions/${toSegment(checkId(sessionId))}${rest}`;
  const get = async <T>(path: string, query: object, last: [context?: Context]) =>
    (await (await transport(path, { query }, contextIn(last))).json()) as T;
  const post = async <T>(path: string, body: object, last: [context?: Context]) =>
    (await (await transport(path, { body }, contextIn(last))).json()) as T;
  return {
    info: async (...last) => get("", {}, last),
    sessions: async (query, ...last) =>
      get("/sessions", only(query, "prefix", "pending", "cursor", "limit"), last),
    session: async (id, ...last) => get(at(id), {}, last),
    entries: async (id, query, ...last) =>
      get(at(id, "/entries"), only(query, "lane", "from", "limit"), last),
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
    send: async (id, message, more, ...last) =>
      post(at(id, "/send"), { ...only(more, "id", "lane", "whenBusy"), message }, last),
    abort: async (id, more, ...last) => post(at(id, "/abort"), only(more, "lane", "operationId"), last),
    approve: async (id, invocationId, more, ...last) =>
      post(at(id, "/approve"), { ...only(more, "by"), invocationId }, last),
    deny: async (id, invocationId, more, ...last) =>
      post(at(id, "/deny"), { ...only(more, "by", "reason"), invocationId }, last),
  };
}
