import type {
  Entry,
  ImageContent,
  OperationResult,
  OperationStatus,
  SessionInfo,
  TextContent,
} from "keelson";

/** An open operation's status, or `idle`. */
export type Status = OperationStatus | "idle";

/** What a server can do. */
export interface ServerInfo {
  /** It has no agent, so it only shows its store. */
  readonly readOnly: boolean;
}

/** A row of the list of sessions. Its status is that of the lane that most needs a person. */
export interface SessionSummary extends SessionInfo {
  readonly status: Status | "unreadable";
}

/** A page of sessions, in order of id. `cursor` asks for the next one. */
export interface SessionPage {
  readonly sessions: readonly SessionSummary[];
  readonly cursor?: string;
}

/** A lane at a glance. */
export interface LaneSummary {
  readonly name: string;
  readonly tipId: string | null;
  readonly status: Status;
}

/** A session and its lanes. */
export interface SessionDetail {
  readonly id: string;
  readonly name?: string;
  readonly lanes: readonly LaneSummary[];
}

/** A page of a branch, newest entry first. `next` is the `from` of the page before it in time. */
export interface EntryPage {
  readonly entries: readonly Entry[];
  readonly next?: string;
}

/** A stretch of a session's tree with no fork, label or lane tip inside it. */
export interface Branch {
  /** Its last entry. */
  readonly tipId: string;
  /** The `tipId` of the stretch that it grows from. */
  readonly parentId: string | null;
  readonly entryCount: number;
  /** The start of its first entry's text. */
  readonly preview: string;
  readonly endedAt: number;
  /** The lanes that stand at its tip. */
  readonly lanes: readonly string[];
  readonly label?: string;
}

/** An operation, ended or open. */
export interface RunSummary
  extends Pick<OperationResult, "runId" | "operation" | "lane" | "startedAt" | "usage" | "error"> {
  readonly kind: OperationResult["kind"] | "open";
  readonly endedAt?: number;
}

/** A page of a lane's operations, newest first. `cursor` asks for the next one. */
export interface RunPage {
  readonly runs: readonly RunSummary[];
  readonly cursor?: string;
}

/** Something that took time in a run. One with no `endedAt` is still going on. */
export interface Span {
  readonly kind: "request" | "tool" | "approval" | "retry" | "summary";
  readonly name: string;
  readonly startedAt: number;
  readonly endedAt?: number;
  readonly error?: string;
  /** Its process died meanwhile, so its time includes the outage. */
  readonly recovered?: boolean;
  readonly tokens?: number;
  readonly costUsd?: number;
}

/** A run, step by step. */
export interface Timeline extends RunSummary {
  readonly prompt: string;
  readonly spans: readonly Span[];
}

/** What a caller may say to an agent. */
export type UserContent = string | readonly (TextContent | ImageContent)[];

/** A message that was durably taken. */
export interface Sent {
  readonly id: string;
  readonly entryId: string;
  readonly duplicate: boolean;
}

/** URLs swallow the segments `.` and `..`, however they are encoded, so those ids travel behind a tilde. */
export function toSegment(id: string): string {
  return /^~*\.\.?$/.test(id) ? `~${id}` : encodeURIComponent(id);
}

/** The id that a decoded segment stands for. */
export function fromSegment(segment: string): string {
  return /^~+\.\.?$/.test(segment) ? segment.slice(1) : segment;
}
