// The commands of every session, in order. pg-boss can neither keep a key's jobs in order nor hand a job to one
// worker, so commands wait here and its jobs only wake their sessions.
//
// Why no command is lost or has two effects: one that has been taken stays until it has a reply, and the reply is
// stored only after the effect is durable. Only the holder of the session takes, oldest first. Anyone else can refuse
// or withdraw only what nobody has taken. So a crash can at worst have the oldest command applied again, which
// repeats.ts makes harmless.
//
// A reply that quotes its session must be known to redact-mailbox.ts in the storage package.
import { type Database, storedName, toCodePoints, WAITING } from "@keelson/storage-postgres";
import { type AbortRequest, type Command, InvalidInput } from "keelson";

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
}

/** A former owner neither takes nor answers. $1 is the session and $2 the owner. */
const HOLDS =
  "EXISTS (SELECT FROM sessions JOIN owners ON owners.id = owner WHERE sessions.id = $1 AND owner = $2)";

/** Not flushed: the log keeps its order, so this mark is durable whenever the commit that follows it is. */
const TAKE = `UPDATE commands SET taken_at = coalesce(oldest.taken_at, $3), replied_at = NULL
  FROM (SELECT number, taken_at FROM commands WHERE session = $1 AND ${WAITING} ORDER BY number LIMIT 1 FOR UPDATE) oldest,
    set_config('synchronous_commit', 'off', true)
  WHERE commands.number = oldest.number AND ${HOLDS}
  RETURNING commands.number, body, oldest.taken_at`;

/**
 * Each kind of command is counted apart, so that a flood of messages or signals cannot keep an abort out.
 * Nodes that insert at the same moment can each pass the limit by one command.
 */
const ADD = `INSERT INTO commands (session, code_points, kind, body, replied_at)
  SELECT $1, $2, $3, $4, now() + $5 * interval '1 ms' FROM commands
  WHERE session = $1 AND ${WAITING} AND kind = $3
  HAVING count(*) < 10000 AND coalesce(sum(octet_length(body)), 0) + octet_length($4) <= ${128 * 1024 * 1024}
  RETURNING number`;

const REPLY =
  "UPDATE commands SET reply = $3, replied_at = now(), body = NULL WHERE session = $1 AND reply IS NULL";

/** The table of commands. */
export class Mailbox {
  readonly #database: Database;

  constructor(database: Database) {
    this.#database = database;
  }

  /**
   * Stores a command durably, and gives its number.
   * @param lapsesInMs Makes it an offer, which nobody takes after this long.
   * @throws InvalidInput if the session has too many that wait.
   */
  async add(sessionId: string, command: Command, lapsesInMs?: number): Promise<number> {
    const [row] = await this.#database.queryPatiently<{ number: number }>(ADD, [
      storedName(sessionId),
      toCodePoints(sessionId),
      command.kind,
      JSON.stringify(command),
      lapsesInMs ?? null,
    ]);
    if (row) return row.number;
    throw new InvalidInput(
      `The mailbox of session ${JSON.stringify(sessionId)} is full (10,000 calls of this kind, or 128 MiB of them, that no worker has applied). Check that a worker is running, and call again later.`,
    );
  }

  /** Whether a cluster has ever run on the store. */
  async exists(): Promise<boolean> {
    return (await this.#database.query("SELECT WHERE to_regclass('commands') IS NOT NULL", [])).length > 0;
  }

  /** Whether a command of the session up to `last` still waits. A delete that is under way is waited for. */
  async stillWaits(session: string, last: number): Promise<boolean> {
    const text = `SELECT FROM commands, set_config('synchronous_commit', 'off', true)
      WHERE session = $1 AND number <= $2 AND ${WAITING} LIMIT 1 FOR SHARE OF commands`;
    return (await this.#database.query(text, [session, last])).length > 0;
  }

  /** Takes back a command that nobody has begun. Says whether it did. */
  async withdraw(number: number): Promise<boolean> {
    const text =
      "DELETE FROM commands WHERE number = $1 AND taken_at IS NULL AND reply IS NULL RETURNING number";
    return (await this.#database.query(text, [number])).length > 0;
  }

  /** The session's oldest command that waits. */
  async take(session: string, owner: string, now: number): Promise<Taken | undefined> {
    type Row = { number: number; body: string; taken_at: number | null };
    const [row] = await this.#database.query<Row>(TAKE, [session, owner, Math.floor(now)]);
    return row && { number: row.number, command: JSON.parse(row.body), triedAt: row.taken_at ?? undefined };
  }

  /** Replaces a command with one that means the same however often it is applied. Says whether it did. */
  async amend(session: string, owner: string, number: number, command: StoredCommand): Promise<boolean> {
    const text = `UPDATE commands SET body = $4 WHERE number = $3 AND reply IS NULL AND ${HOLDS} RETURNING number`;
    return (await this.#database.query(text, [session, owner, number, JSON.stringify(command)])).length > 0;
  }

  /** Ends a command whose effect is durable. Says whether it did. */
  async reply(session: string, owner: string, number: number, reply: string): Promise<boolean> {
    const text = `${REPLY} AND number = $4 AND ${HOLDS} RETURNING number`;
    return (await this.#database.query(text, [session, owner, reply, number])).length > 0;
  }

  /** Ends the commands up to `last` that nobody has begun, for a session that cannot be opened. Gives their numbers. */
  async refuse(session: string, last: number, reply: string): Promise<number[]> {
    const text = `${REPLY} AND number <= $2 AND taken_at IS NULL RETURNING number`;
    return (await this.#database.query<{ number: number }>(text, [session, last, reply])).map(
      (row) => row.number,
    );
  }

  /** Those of the commands that are over. A reply is null if it was kept for as long as replies are. */
  replies(numbers: readonly number[]): Promise<{ number: number; reply: string | null }[]> {
    return this.#database.query(
      `SELECT number, reply FROM unnest($1::bigint[]) asked (number) LEFT JOIN commands USING (number)
        WHERE reply IS NOT NULL OR kind IS NULL`,
      [numbers],
    );
  }
}
