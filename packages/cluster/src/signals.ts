import { randomUUID } from "node:crypto";
import { EventEmitter } from "node:events";
import { type Database, forEachCall, SEND_HINT } from "@keelson/storage-postgres";
import { type Repeating, repeat } from "./repeat.ts";

const LISTEN_INTERVAL_MS = 2000;

const NOTIFY = forEachCall("hint text", `SELECT ${SEND_HINT}`);

/**
 * A session has a command, a command has its reply, the queue has a job, or an operation has ended. Or a session was
 * deleted, and then its holder has left it.
 */
type Kind = "command" | "reply" | "job" | "end" | "deleted" | "left";

/** Hints between nodes, over LISTEN and NOTIFY. One that is lost costs only time: all that they tell of is polled. */
export class Signals extends EventEmitter<Record<Kind, [subject: string]>> {
  readonly #sender = randomUUID();
  readonly #database: Database;
  readonly #line: Database;
  readonly #listening: Repeating;

  constructor(database: Database, report: (error: unknown) => void) {
    super();
    // Any number of deletes may be waiting for their holders.
    this.setMaxListeners(0);
    this.#database = database;
    this.#line = database.sibling({ max: 1, idleTimeoutMillis: 0 });
    this.#line.pool.on("connect", (client) =>
      client.on("notification", ({ payload }) => this.#hear(payload)),
    );
    // Listening again is harmless, and replaces a connection that has broken.
    const listen = async () => void (await this.#line.query(`LISTEN "keelson.${database.settings.schema}"`));
    this.#listening = repeat(LISTEN_INTERVAL_MS, listen, report);
    this.#listening.trigger();
  }

  /** Tells every node, this one first. */
  send(kind: Kind, subject = ""): void {
    this.emit(kind, subject);
    this.#database.gather(NOTIFY, { hint: this.hint(kind, subject) }).catch(() => {});
  }

  /** What tells the others, for a statement that sends it by itself. */
  hint(kind: Kind, subject: string): string {
    return `${this.#sender} ${kind} ${subject}`;
  }

  async close(): Promise<void> {
    await this.#listening.stop();
    await this.#line.close();
  }

  #hear(payload = ""): void {
    const [, sender, kind, subject = ""] =
      /^(\S+) (command|reply|job|end|deleted|left) (.*)$/s.exec(payload) ?? [];
    if (kind && sender !== this.#sender) this.emit(kind as Kind, subject);
  }
}
