// The commands of every session, in order. pg-boss can neither keep a key's jobs in order nor hand a job to one
// worker, so commands wait here and its jobs only wake their sessions.
//
// Why no command is lost or has two effects: one that has been taken stays until it has a reply, and the reply is
// stored only after the effect is durable. Only the holder of the session takes, oldest first. Anyone else can refuse
// or withdraw only what nobody has taken. So a crash can at worst have the oldest command applied again, which
// repeats.ts makes harmless.
//
// A reply that quotes its session must be known to redact-mailbox.ts in the storage package.
import type { Command } from "keelson";
import type { AbortAim } from "keelson/hosting";

/** A command on its way to the node that holds its session. */
export type StoredCommand = Command & {
  /** What an abort is to stop. It is noted before any attempt that stops it. */
  readonly aim?: AbortAim;
  /** An abort was first taken while its session was set aside. */
  readonly wasAside?: boolean;
  /** What 0.1.0 noted in place of `aim`: the operation that was open when an abort that named none was first taken. */
  readonly openId?: string;
  /** The value to reply with if a repeat finds its work done. It is noted before the first attempt. */
  readonly foreseen?: unknown;
};

/** A command that the holder of its session is about to apply. */
export interface Taken {
  readonly number: number;
  readonly command: StoredCommand;
  /** When an earlier attempt began, whose reply was never stored. It may have been applied. */
  readonly triedAt: number | undefined;
  /** No other command of the session waited when it was taken. */
  readonly isLast: boolean;
}

/** An attempt to apply a command before it was posted, which may have succeeded. */
export interface Attempt {
  readonly at: number;
  readonly sessionNumber: number;
}

/** How a command is posted. */
export interface Posting {
  /** Is sent if a live process holds the session. */
  readonly hint?: string | undefined;
  readonly attempt?: Attempt | undefined;
}

/** A command that is stored. */
export interface Posted {
  readonly number: number;
  /** A live process holds its session. */
  readonly held: boolean;
}

/** The lease under which a session is held, and the session's stored name. */
export interface Holding {
  readonly session: string;
  /** A later session of the same name has another. */
  readonly sessionNumber: number;
  readonly owner: string;
}

/** The commands of a store. Only a holder whose lease has not been ended takes, amends or replies. */
export interface Mailbox {
  /**
   * Stores a command durably.
   * @throws InvalidInput if the session has too many that wait, or SessionNotFound if that of `attempt` has been deleted.
   */
  add(sessionId: string, command: Command, posting: Posting): Promise<Posted>;
  /** Whether a command of the session up to `last` still waits. A delete that is under way is waited for. */
  stillWaits(session: string, last: number): Promise<boolean>;
  /** The session's oldest command that waits. */
  take(holding: Holding, now: number): Promise<Taken | undefined>;
  /** Replaces a command with one that means the same however often it is applied. Says whether it did. */
  amend(holding: Holding, number: number, command: StoredCommand): Promise<boolean>;
  /** Ends a command whose effect is durable, and then sends `hint`. Says whether it did. */
  reply(holding: Holding, number: number, reply: string, hint?: string): Promise<boolean>;
  /** Ends the commands up to `last` that nobody has begun, for a session that cannot be opened. Gives their numbers. */
  refuse(session: string, last: number, reply: string): Promise<number[]>;
  /** Those of the commands that are over. A reply is null if it was kept for as long as replies are. */
  replies(numbers: readonly number[]): Promise<{ number: number; reply: string | null }[]>;
}
