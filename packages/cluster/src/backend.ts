// All that a node asks of its database. postgres/ has the real one, and the simulator has another. A backend decides
// nothing: each call is one transaction, and the times and the ranges that it goes by are its arguments.
import type { PostgresStore } from "@keelson/storage-postgres";
import type { Store } from "keelson";
import type { Pause, SessionStamp } from "keelson/hosting";
import type { Holding, Mailbox } from "./mailbox.ts";

/** One node's connections. */
export interface Backend {
  readonly store: Store & Pick<PostgresStore, "owner" | "announce" | "glance" | "forceDelete">;
  readonly mailbox: Mailbox;
  readonly sessions: Sessions;
  readonly jobs: Jobs;
  readonly hintLine: HintLine;
  readonly relayLine: RelayLine;
}

/** Asks for a session to be looked at. It may come twice, late or never. */
export interface Wake {
  /** The session's stored name. */
  readonly session: string;
  /** This time has come, whatever the clock of the worker that gets this says. */
  readonly at?: number | undefined;
  /** How often in a row the session could not be opened or run. */
  readonly failures?: number;
}

/** A session that has a command, or work that is due. */
export interface Need {
  readonly sessionId: string;
  /** A live process holds it. */
  readonly held: boolean;
  /** It has a command that makes it if it does not exist. */
  readonly create: boolean;
  /** The number of its newest command, or 0. */
  readonly lastCommand: number;
  /** Where it was parked, unless it has been opened since. */
  readonly pause: Pause | undefined;
}

/** The half-open ranges of the index's keys whose rows are work. */
export type Work = readonly (readonly [first: string, past: string])[];

/** A session that needs a worker and has none. With `called`, a command waits for it. */
export interface Unattended {
  readonly session: string;
  readonly called: boolean;
}

/** What has happened to a session that a worker has claimed. */
export interface News {
  readonly session: string;
  readonly hasMail: boolean;
  /** It is not the owner's, whose lease lasts. Nothing but a delete does that. */
  readonly isGone: boolean;
}

/** Who holds each session, and what it needs. Sessions go by their stored names. */
export interface Sessions {
  /** Nothing, unless the session has a command, or has work and is not parked. */
  inspect(session: string, work: Work): Promise<Need | undefined>;
  /** Parks a session that is still held and has not changed since `lastSeq`. The next claim ends that. */
  park(holding: Holding, lastSeq: number, forMs: number, pause: Pause | undefined): Promise<void>;
  /** Parks a session that nobody has claimed. */
  parkUnclaimed(session: string, forMs: number): Promise<void>;
  /** Ends the leases of other owners that are dead, and says so, unless any node has done that within `restMs`. */
  beginSweep(restMs: number): Promise<boolean>;
  /** The sessions with no owner that have a command, or have work and have not been parked for `graceMs`. */
  findUnattended(work: Work, graceMs: number): Promise<Unattended[]>;
  /** Leaves out the sessions to which nothing has happened. */
  newsOf(owner: string | undefined, sessions: readonly string[]): Promise<News[]>;
  /** The lease under which a session was last claimed, unless it was released. */
  ownerOf(session: string): Promise<string | undefined>;
  stamps(sessions: readonly string[]): Promise<SessionStamp[]>;
}

/** A wake in the queue. It is dropped if one with the same key is there and has never been fetched. */
export interface Job {
  readonly key: string;
  readonly wake: Wake;
}

/** The queue of wakes. A job that is fetched and not removed is handed out again after a while. */
export interface Jobs {
  add(jobs: readonly (Job & { readonly isUrgent: boolean })[]): Promise<void>;
  addLater(job: Job, delayMs: number): Promise<void>;
  /** Takes the oldest jobs that are due. If the database fails, it gives none. */
  fetch(count: number, urgentFirst: boolean): Promise<{ readonly id: string; readonly wake: Wake }[]>;
  remove(ids: readonly string[]): Promise<void>;
  stop(): Promise<void>;
}

/** Carries hints to every node that listens, their sender too. */
export interface HintLine {
  onHint: (hint: string) => void;
  /** Listening again is harmless, and replaces a connection that has broken. */
  listen(): Promise<void>;
  send(hint: string): Promise<void>;
  close(): Promise<void>;
}

export interface Notification {
  readonly channel: string;
  readonly payload: string;
}

/** Carries the relay's notifications in order, on a connection of its own. */
export interface RelayLine {
  onNotification: (notification: Notification) => void;
  /** The connection has failed, and hears nothing until the next `listen`. */
  onCut: () => void;
  /** What all the nodes of a store share, and nobody else. */
  readSecret(): Promise<string>;
  /** Hears these channels from now on, and no others. */
  listen(channels: readonly string[]): Promise<void>;
  notify(notifications: readonly Notification[]): Promise<void>;
  close(): Promise<void>;
}
