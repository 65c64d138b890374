import type { ImageContent, SessionInfo, TextContent } from "keelson";
import type { LaneSummary, Status } from "keelson/read";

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

/** A session and its lanes. */
export interface SessionDetail {
  readonly id: string;
  readonly name?: string;
  readonly lanes: readonly LaneSummary[];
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
