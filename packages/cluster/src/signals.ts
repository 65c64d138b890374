import { randomUUID } from "node:crypto";
import { EventEmitter } from "node:events";
import type { Clock } from "keelson";
import type { HintLine } from "./backend.ts";
import { type Repeating, repeat } from "./timing.ts";

const LISTEN_INTERVAL_MS = 2000;

/**
 * A session has a command, a command has its reply, the queue has a job, or an operation has ended. Or a session was
 * deleted, and then its holder has left it.
 */
type Kind = "command" | "reply" | "job" | "end" | "deleted" | "left";

/** Hints between nodes, over LISTEN and NOTIFY. One that is lost costs only time: all that they tell of is polled. */
export class Signals extends EventEmitter<Record<Kind, [subject: string]>> {
  /** Resolves once the first try to listen is over, however that went. */
  readonly started: Promise<void>;
  readonly #sender = randomUUID();
  readonly #line: HintLine;
  readonly #listening: Repeating;

  constructor(line: HintLine, clock: Clock, report: (error: unknown) => void) {
    super();
    // Any number of deletes may be waiting for their holders.
    this.setMaxListeners(0);
    this.#line = line;
    line.onHint = (hint) => this.#hear(hint);
    let tried = () => {};
    this.started = new Promise((resolve) => {
      tried = resolve;
    });
    this.#listening = repeat(clock, LISTEN_INTERVAL_MS, () => line.listen().finally(tried), report);
    this.#listening.trigger();
  }

  /** Tells every node, this one first. */
  send(kind: Kind, subject = ""): void {
    this.emit(kind, subject);
    this.#line.send(this.hint(kind, subject)).catch(() => {});
  }

  /** What tells the others, for a statement that sends it by itself. */
  hint(kind: Kind, subject: string): string {
    return `${this.#sender} ${kind} ${subject}`;
  }

  async close(): Promise<void> {
    await this.#listening.stop();
    await this.#line.close();
  }

  #hear(hint: string): void {
    const [, sender, kind, subject = ""] =
      /^(\S+) (command|reply|job|end|deleted|left) (.*)$/s.exec(hint) ?? [];
    if (kind && sender !== this.#sender) this.emit(kind as Kind, subject);
  }
}
