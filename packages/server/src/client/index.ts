export type {
  Branch,
  EntryPage,
  FoundQuota,
  FoundWait,
  LaneSummary,
  QuotaPage,
  RunPage,
  RunSummary,
  Span,
  Status,
  Subagent,
  Timeline,
  Upcoming,
  UpcomingPage,
  WaitOutcome,
  WaitPage,
  WaitPlace,
  WaitQuery,
} from "keelson/read";
export type {
  ClientCommand,
  ListedRun,
  Reply,
  Sent,
  ServerInfo,
  SessionDetail,
  SessionPage,
  SessionSummary,
  UserContent,
} from "../protocol.ts";
export { ApiError } from "./api-error.ts";
export { type Client, createClient } from "./client.ts";
export type { ClientOptions } from "./transport.ts";
export type { LaneUpdate, WatchOptions } from "./watch.ts";
