// The commands of every session, in order. pg-boss can neither keep a key's jobs in order nor hand a job to one
// worker, so commands wait here and its jobs only wake their sessions.
//
// Why no command is lost or has two effects: one that has been taken stays until it has a reply, and the reply is
// stored only after the effect is durable. Only the holder of the session takes, oldest first. Anyone else can refuse
// or withdraw only what nobody has taken. So a crash can at worst have the oldest command applied again, which
// repeats.ts makes harmless.
//
// A reply that quotes its session must be known to redact-mailbox.ts in the storage package.
import {
  type Database,
  forEachCall,
  storedName,
  toCodePoints,
  unflushed,
  WAITING,
} from "@keelson/storage-postgres";
import { type AbortRequest, type Command, InvalidInput, SessionNotFound } from "keelson";
import { HOLDS } from "./mailbox-calls.ts";

/** A command on its way to the node that holds its session. */
export type StoredCommand = Command & {
  /** The operation that was open when an abort that named none was first taken. */
  readonly openId?: string;
  /** The background subagents that were at work when an abort was first taken. */
  readonly background?: AbortRequest["background"];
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
interface Posting {
  /** Is sent if a live process holds the session. */
  readonly hint?: string | undefined;
  readonly attempt?: Attempt | undefined;
  /** Makes it an offer, which nobody takes after this long. */
  readonly lapsesInMs?: number;
}

/** A command that is stored. */
interface Posted {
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

/** Not flushed: the log keeps its order, so this mark is durable whenever the commit that follows it is. */
const TAKE = unflushed(
  forEachCall(
    "target text, holder uuid, now_ms bigint",
    "SELECT * FROM take_command(target, holder, now_ms)",
  ),
);

const STILL_WAITS = unflushed(
  forEachCall(
    "target text, last bigint",
    `SELECT FROM commands WHERE session = target AND number <= last AND ${WAITING} FOR SHARE LIMIT 1`,
  ),
);

const AMEND = `UPDATE commands SET body = $4 FROM (SELECT $1::text, $2::uuid) holding (target, holder)
  WHERE number = $3 AND reply IS NULL AND ${HOLDS} RETURNING number`;

const REFUSE = `UPDATE commands SET reply = $3, replied_at = now(), body = NULL
  WHERE session = $1 AND reply IS NULL AND number <= $2 AND taken_at IS NULL RETURNING number`;

/** The table of commands. */
export class Mailbox {
  readonly #database: Database;

  constructor(database: Database) {
    this.#database = database;
  }

  /**
   * Stores a command durably.
   * @throws InvalidInput if the session has too many that wait, or SessionNotFound if that of `attempt` has been deleted.
   */
  async add(sessionId: string, command: Command, { hint, attempt, lapsesInMs }: Posting): Promise<Posted> {
    const [row] = await this.#database.gatherPatiently<Posted>("CALL post_commands($1, NULL)", {
      target: storedName(sessionId),
      spelling: toCodePoints(sessionId),
      new_kind: command.kind,
      new_body: JSON.stringify(command),
      lapses_in_ms: lapsesInMs,
      tried_at: attempt?.at,
      tried_in: attempt?.sessionNumber,
      hint,
    });
    if (!row) throw new SessionNotFound(sessionId, "deleted");
    if (row.number) return row;
    throw new InvalidInput(
      `The mailbox of session ${JSON.stringify(sessionId)} is full (10,000 calls of this kind, or 128 MiB of them, that no worker has applied). Check that a worker is running, and call again later.`,
    );
  }

  /** Whether a cluster has ever run on the store, in its present format. */
  async exists(): Promise<boolean> {
    return (
      (await this.#database.query("SELECT WHERE to_regproc('post_commands') IS NOT NULL", [])).length > 0
    );
  }

  /** Whether a command of the session up to `last` still waits. A delete that is under way is waited for. */
  async stillWaits(session: string, last: number): Promise<boolean> {
    return (await this.#database.gather(STILL_WAITS, { target: session, last })).length > 0;
  }

  /** Takes back a command that nobody has begun. Says whether it did. */
  async withdraw(number: number): Promise<boolean> {
    const text =
      "DELETE FROM commands WHERE number = $1 AND taken_at IS NULL AND reply IS NULL RETURNING number";
    return (await this.#database.query(text, [number])).length > 0;
  }

  /** The session's oldest command that waits. */
  async take({ session, owner }: Holding, now: number): Promise<Taken | undefined> {
    type Row = { number: number; body: string; tried_at: number | null; is_last: boolean };
    const [row] = await this.#database.gather<Row>(TAKE, {
      target: session,
      holder: owner,
      now_ms: Math.floor(now),
    });
    if (!row) return undefined;
    return {
      number: row.number,
      command: JSON.parse(row.body),
      triedAt: row.tried_at ?? undefined,
      isLast: row.is_last,
    };
  }

  /** Replaces a command with one that means the same however often it is applied. Says whether it did. */
  async amend({ session, owner }: Holding, number: number, command: StoredCommand): Promise<boolean> {
    return (await this.#database.query(AMEND, [session, owner, number, JSON.stringify(command)])).length > 0;
  }

  /** Ends a command whose effect is durable, and then sends `hint`. Says whether it did. */
  async reply({ session, owner }: Holding, number: number, reply: string, hint?: string): Promise<boolean> {
    const call = { target: session, holder: owner, command: number, new_reply: reply, hint };
    return (await this.#database.gather("CALL reply_to_commands($1, NULL)", call)).length > 0;
  }

  /** Ends the commands up to `last` that nobody has begun, for a session that cannot be opened. Gives their numbers. */
  async refuse(session: string, last: number, reply: string): Promise<number[]> {
    return (await this.#database.query<{ number: number }>(REFUSE, [session, last, reply])).map(
      (row) => row.number,
    );
  }

  /** Those of the commands that are over. A reply is null if it was kept for as long as replies are. */
  replies(numbers: readonly number[]): Promise<{ number: number; reply: string | null }[]> {
    return this.#database.query(
      `SELECT number, reply FROM unnest($1::bigint[]) asked (number)
        LEFT JOIN LATERAL (SELECT kind, reply FROM commands WHERE number = asked.number OFFSET 0) found ON true
        WHERE reply IS NOT NULL OR kind IS NULL`,
      [numbers],
    );
  }
}
