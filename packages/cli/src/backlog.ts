import { randomUUID } from "node:crypto";
import { closeSync, openSync, readSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

const CHUNK_BYTES = 256 * 1024;

/** Output that waits for its reader in a private file. The file has no name, so it ends with the process. */
export class Backlog {
  #fd: number | undefined;
  #size = 0;
  readonly #refused: string[] = [];

  /** Whether the disk has refused some text. That stays in memory, so little more should be added. */
  get isFull(): boolean {
    return this.#refused.length > 0;
  }

  add(text: string): void {
    if (this.isFull || !this.#store(text)) this.#refused.push(text);
  }

  /** Gives all that was added, once. */
  *take(): Iterable<Buffer | string> {
    if (this.#fd !== undefined) {
      try {
        for (let at = 0; at < this.#size; at += CHUNK_BYTES) {
          const chunk = Buffer.alloc(Math.min(CHUNK_BYTES, this.#size - at));
          readSync(this.#fd, chunk, 0, chunk.length, at);
          yield chunk;
        }
      } finally {
        closeSync(this.#fd);
      }
    }
    yield* this.#refused;
  }

  #store(text: string): boolean {
    try {
      this.#fd ??= openNameless();
      writeFileSync(this.#fd, text);
      this.#size += Buffer.byteLength(text);
      return true;
    } catch {
      return false;
    }
  }
}

function openNameless(): number {
  const path = join(tmpdir(), `keelson-${randomUUID()}`);
  const fd = openSync(path, "wx+", 0o600);
  rmSync(path);
  return fd;
}
