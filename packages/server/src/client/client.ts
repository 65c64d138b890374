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
import {
  type Branch,
  type EntryPage,
  type RunPage,
  type Sent,
  type ServerInfo,
  type SessionDetail,
  type SessionPage,
  type Timeline,
  toSegment,
  type UserContent,
} from "../protocol.ts";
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
  const transport = createTransport(options);
  const at = (sessionId: string, rest = "") => `/sessions/${toSegment(sessionId)}${rest}`;
  const get = async <T>(path: string, query: object | undefined, context?: Context) =>
    (await (await transport(path, { query }, context)).json()) as T;
  const post = async <T>(path: string, body: object, context?: Context) =>
    (await (await transport(path, { body }, context)).json()) as T;
  return {
    info: (context) => get("", {}, context),
    sessions: (query, context) => get("/sessions", query, context),
    session: (id, context) => get(at(id), {}, context),
    entries: (id, query, context) => get(at(id, "/entries"), query, context),
    tree: (id, context) => get(at(id, "/tree"), {}, context),
    runs: (id, query, context) => get(at(id, "/runs"), query, context),
    timeline: (id, runId, context) => get(at(id, `/runs/${toSegment(runId)}`), {}, context),
    watch: (id, watchOptions = {}, context) => watchLane(transport, at(id, "/watch"), watchOptions, context),
    send: (id, message, more, context) => post(at(id, "/send"), { ...more, message }, context),
    abort: (id, more, context) => post(at(id, "/abort"), { ...more }, context),
    approve: (id, invocationId, more, context) =>
      post(at(id, "/approve"), { ...more, invocationId }, context),
    deny: (id, invocationId, more, context) => post(at(id, "/deny"), { ...more, invocationId }, context),
  };
}
