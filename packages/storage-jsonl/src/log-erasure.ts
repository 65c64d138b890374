// Takes a session's lines out of the index's log in place. A rewrite would cost every process a look at every file.
//
// The lines become zeros, then the log is synced, and only then do they become spaces. Every erasure also takes the
// lines that have zeros. So it finishes any earlier one that was killed or whose sync failed, and it clears what a
// power loss has torn, of which nobody can tell whose it was.
import { closeSync, fdatasync, openSync, readFileSync } from "node:fs";
import { promisify } from "node:util";
import { writeAll } from "./files.ts";
import type { Span } from "./format.ts";

/** One erasure. It begins under the log's lock, and ends without. */
export class LogErasure {
  readonly #fd: number;
  readonly #lines: Span[] = [];

  /** The log must end in a newline. */
  constructor(path: string, name: string) {
    this.#fd = openSync(path, "r+");
    try {
      const log = readFileSync(this.#fd, "latin1");
      // The session's name, any name that is cut short, or a zero.
      const sought = new RegExp(`\\n\\{"name":"(?:${name.replaceAll("+", "\\+")}"|[^"\\n]*(?=\\n))|\\0`, "g");
      for (let found = sought.exec(log); found; found = sought.exec(log)) {
        const offset = log.lastIndexOf("\n", found.index) + 1;
        sought.lastIndex = log.indexOf("\n", sought.lastIndex);
        this.#lines.push({ offset, length: sought.lastIndex - offset });
      }
      this.#fill(0);
    } catch (error) {
      closeSync(this.#fd);
      throw error;
    }
  }

  async finish(durable: boolean): Promise<void> {
    try {
      if (durable) await promisify(fdatasync)(this.#fd);
      this.#fill(" ");
    } finally {
      closeSync(this.#fd);
    }
  }

  #fill(filler: string | number): void {
    for (const { offset, length } of this.#lines) writeAll(this.#fd, Buffer.alloc(length, filler), offset);
  }
}
