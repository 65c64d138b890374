import { SessionNotFound, SessionReadOnly, type Storage } from "@keelson/session";
import type { Connection, Database } from "./database.ts";
import { storedName } from "./names.ts";
import { SessionReader } from "./reader.ts";

/** A session as it was at one moment: a read-only transaction, which keeps its connection until it closes. */
export class SessionView extends SessionReader implements Storage {
  readonly lastSeq: number;
  readonly #id: string;
  readonly #connection: Connection;

  /** @throws SessionNotFound */
  static async open(database: Database, id: string): Promise<SessionView> {
    const connection = await database.take();
    try {
      await connection.query("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY");
      const [row] = await connection.query<{ number: number; last_seq: number }>(
        "SELECT number, last_seq FROM sessions WHERE id = $1",
        [storedName(id)],
      );
      // The transaction has read a table, so the schema cannot be dropped from here on.
      await database.confirm(connection.query);
      if (!row) throw new SessionNotFound(id);
      return new SessionView(id, connection, row.number, row.last_seq);
    } catch (error) {
      await connection.release();
      throw error;
    }
  }

  private constructor(id: string, connection: Connection, number: number, lastSeq: number) {
    super((text, values) => connection.query(text, [JSON.stringify([{ ...values, target: number }])]));
    this.lastSeq = lastSeq;
    this.#id = id;
    this.#connection = connection;
  }

  async commit(): Promise<void> {
    throw new SessionReadOnly(this.#id);
  }

  async sync() {}

  close() {
    return this.#connection.release();
  }
}
