import type {
  Attribution,
  Command,
  CommandReplies,
  InputContent,
  OperationResult,
  RunInfo,
  SessionInfo,
  SessionQuery,
  SetAside,
  Wait,
} from "keelson";
import type { LaneSummary, Status, Subagent } from "keelson/read";

/** What a server can do. */
export interface ServerInfo {
  /** It has no agent, so it only shows its store. */
  readonly readOnly: boolean;
  /** The name that `authorize` gives the caller, if it gives one. */
  readonly by?: string | undefined;
}

/** A row of the list of sessions. Its status is that of the lane that most needs a person. */
export interface SessionSummary extends Omit<SessionInfo, "status"> {
  readonly status: Status | "unreadable";
  /** Why, if its status is `set_aside`. */
  readonly setAside?: SetAside | undefined;
  /** When its next attempt is due, if it is `resumable` because a request has failed. */
  readonly retryAt?: number | undefined;
}

/** When the first of some waits' retries is due. */
export function nextRetry(waits: readonly Wait[] = []): number | undefined {
  const times = waits.flatMap((wait) => (wait.kind === "retry" ? wait.until : []));
  return times.length > 0 ? times.reduce((a, b) => Math.min(a, b)) : undefined;
}

/** Selects sessions. Its `cursor` is that of the page before. */
export type SessionPageQuery = Omit<SessionQuery, "cursor"> & { readonly cursor?: string };

/** A page of sessions. `cursor` asks for the next one. */
export interface SessionPage {
  readonly sessions: readonly SessionSummary[];
  readonly cursor?: string;
}

/** A run in a list across sessions. */
export interface ListedRun extends RunInfo {
  /** With `withRetryable`, whether a failed run is still its lane's last, and no subagent's. */
  readonly retryable?: boolean;
}

/** A session and its lanes. */
export interface SessionDetail {
  readonly id: string;
  readonly name?: string;
  readonly lanes: readonly (LaneSummary & {
    /** The subagent whose lane it is. */
    readonly subagent?: Subagent;
    /** When its run, or a subagent that the run waits for, next tries a request again. */
    readonly retryAt?: number | undefined;
    /** How an idle lane's last operation ended, unless that is its subagent's run, which has a `status`. */
    readonly lastEnded?: OperationResult["kind"] | undefined;
  })[];
  /** All that its runs wait for, each with its lane. Those of background subagents are among them. */
  readonly waits: readonly (Wait & { readonly lane: string })[];
  /** Why a host has set it aside, if it has. */
  readonly setAside?: SetAside | undefined;
}

/** What a caller may say to an agent. */
export type UserContent = string | readonly InputContent[];

/** A command as it travels. A caller speaks only as the user, and does not say which, so a message is just its content. */
export type ClientCommand = AsUser<Command>;

/** Some fields of a command, with a user's content as their `message` if they have one. */
export type AsUser<Fields> = Fields extends { readonly message: unknown }
  ? Omit<Fields, "message" | keyof Attribution> & { readonly message: UserContent }
  : Fields;

/** What a command gives once it is durable. */
export type Reply<Kind extends Command["kind"]> = Extract<CommandReplies[Kind], { ok: true }>["value"];

/** A message that was durably taken. */
export type Sent = Reply<"send">;

/** What `checkCommand` takes, for a command that travels. */
export function withUserMessage(command: { readonly kind?: unknown; readonly message?: unknown }): unknown {
  return Array.isArray(command?.message)
    ? { ...command, message: { role: "user", content: command.message } }
    : command;
}

/** URLs swallow the segments `.` and `..`, however they are encoded, so those ids travel behind a tilde. */
export function toSegment(id: string): string {
  return /^~*\.\.?$/.test(id) ? `~${id}` : encodeURIComponent(id);
}

/** The id that a decoded segment stands for. */
export function fromSegment(segment: string): string {
  return /^~+\.\.?$/.test(segment) ? segment.slice(1) : segment;
}
