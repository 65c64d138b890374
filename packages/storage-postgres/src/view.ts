import { SessionNotFound, SessionReadOnly, type Storage } from "@keelson/session";
import type { Connection, Database } from "./database.ts";
import { storedName } from "./names.ts";
import { SessionReader } from "./reader.ts";

/** To lock a row is to write to the log, so the commit of this flushes all before it. */
const FLUSH = "SELECT FROM sessions WHERE number = $1 FOR KEY SHARE";

/** A session as it was at one moment: a read-only transaction, which keeps its connection until it closes. */
export class SessionView extends SessionReader implements Storage {
  readonly lastSeq: number;
  readonly #id: string;
  readonly #number: number;
  readonly #connection: Connection;
  readonly #writable: Database;

  /**
   * @param writable A pool that no view holds up.
   * @throws SessionNotFound
   */
  static async open(database: Database, writable: Database, id: string): Promise<SessionView> {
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
      return new SessionView(id, connection, writable, row.number, row.last_seq);
    } catch (error) {
      await connection.release();
      throw error;
    }
  }

  private constructor(
    id: string,
    connection: Connection,
    writable: Database,
    number: number,
    lastSeq: number,
  ) {
    super((text, values) => connection.query(text, [JSON.stringify([{ ...values, target: number }])]));
    this.lastSeq = lastSeq;
    this.#id = id;
    this.#number = number;
    this.#connection = connection;
    this.#writable = writable;
  }

  async commit(): Promise<void> {
    throw new SessionReadOnly(this.#id);
  }

  async sync() {}

  /** Another process can see a commit that is not flushed yet. */
  async confirm() {
    if (this.#writable.settings.durability === "power") await this.#writable.query(FLUSH, [this.#number]);
    // If a crash came first and took that commit, it has ended this connection too.
    await this.#writable.confirm(this.#connection.query);
  }

  close() {
    return this.#connection.release();
  }
}
