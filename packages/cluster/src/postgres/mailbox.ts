import {
  type Database,
  forEachCall,
  storedName,
  toCodePoints,
  unflushed,
  WAITING,
} from "@keelson/storage-postgres";
import { type Command, InvalidInput, SessionNotFound } from "keelson";
import type { Holding, Mailbox, Posted, Posting, StoredCommand, Taken } from "../mailbox.ts";
import { HOLDS } from "./mailbox-calls.ts";

/** With `lapsesInMs` a command is an offer, which nobody takes after that long. */
type Offering = Posting & { readonly lapsesInMs?: number };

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
export class PostgresMailbox implements Mailbox {
  readonly #database: Database;

  constructor(database: Database) {
    this.#database = database;
  }

  async add(sessionId: string, command: Command, { hint, attempt, lapsesInMs }: Offering): Promise<Posted> {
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

  async stillWaits(session: string, last: number): Promise<boolean> {
    return (await this.#database.gather(STILL_WAITS, { target: session, last })).length > 0;
  }

  /** Takes back a command that nobody has begun. Says whether it did. */
  async withdraw(number: number): Promise<boolean> {
    const text =
      "DELETE FROM commands WHERE number = $1 AND taken_at IS NULL AND reply IS NULL RETURNING number";
    return (await this.#database.query(text, [number])).length > 0;
  }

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

  async amend({ session, owner }: Holding, number: number, command: StoredCommand): Promise<boolean> {
    return (await this.#database.query(AMEND, [session, owner, number, JSON.stringify(command)])).length > 0;
  }

  async reply({ session, owner }: Holding, number: number, reply: string, hint?: string): Promise<boolean> {
    const call = { target: session, holder: owner, command: number, new_reply: reply, hint };
    return (await this.#database.gather("CALL reply_to_commands($1, NULL)", call)).length > 0;
  }

  async refuse(session: string, last: number, reply: string): Promise<number[]> {
    return (await this.#database.query<{ number: number }>(REFUSE, [session, last, reply])).map(
      (row) => row.number,
    );
  }

  replies(numbers: readonly number[]): Promise<{ number: number; reply: string | null }[]> {
    return this.#database.query(
      `SELECT number, reply FROM unnest($1::bigint[]) asked (number)
        LEFT JOIN LATERAL (SELECT kind, reply FROM commands WHERE number = asked.number OFFSET 0) found ON true
        WHERE reply IS NOT NULL OR kind IS NULL`,
      [numbers],
    );
  }
}
