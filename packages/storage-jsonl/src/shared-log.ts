// The shared values of a store, as a log with one line for each swap.
//
// A process keeps the rows in memory. It takes the log's lock, reads the lines that others have added, compares and
// appends, all in one synchronous step. A line that a kill left unfinished fails its checksum and is passed over, so a
// swap counts wholly or not at all. A log that has doubled is replaced by its live rows. Each process keeps open the
// file that it has read, so it cannot mistake a replacement for that one.
import { closeSync, fstatSync, fsyncSync, openSync, readSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { type SharedRow, SharedRows, type SharedSwap } from "@keelson/session";
import { isSealed, seal } from "./checksum.ts";
import { errorCode, openOwn } from "./files.ts";
import { type Line, splitLines } from "./lines.ts";
import { underLock } from "./locks.ts";
import { OWN_DIRECTORY } from "./names.ts";
import { identify, isAt } from "./store-directory.ts";

const MIN_GROWTH_BYTES = 256 * 1024;

/** What a process has read of one file. */
interface Seen {
  readonly fd: number;
  readonly rows: SharedRows;
  bytes: number;
  /** The size of the first line, which holds the rows that the last rewrite kept. */
  keptBytes?: number;
}

/** The log of one store. */
export class SharedLog {
  readonly #path: string;
  readonly #lock: string;
  readonly #draft: string;
  readonly #durable: boolean;
  #seen: Seen | undefined;

  constructor(root: string, durable: boolean) {
    this.#path = join(root, ".shared");
    this.#lock = join(root, OWN_DIRECTORY, "shared.lock");
    this.#draft = join(root, OWN_DIRECTORY, "shared.draft");
    this.#durable = durable;
  }

  read(keys: readonly string[]): Promise<{ rows: SharedRow[] }> {
    return underLock(this.#lock, "read", () => ({ rows: this.#catchUp()?.rows.get(keys) ?? [] }));
  }

  readAll(prefix: string): Promise<{ rows: SharedRow[] }> {
    return underLock(this.#lock, "read", () => ({ rows: this.#catchUp()?.rows.all(prefix) ?? [] }));
  }

  swap({ expected, rows, now }: SharedSwap): Promise<boolean> {
    return underLock(this.#lock, "write", () => {
      const seen = this.#catchUp();
      if (!(seen?.rows ?? new SharedRows()).areAs(expected)) return false;
      if (seen && seen.bytes > 2 * (seen.keptBytes ?? 0) + MIN_GROWTH_BYTES) {
        this.#rewrite(seen.rows.all().filter((row) => row.expiresAt > now));
      }
      write(this.#path, "a", rows, false);
      return true;
    });
  }

  close(): void {
    if (this.#seen) closeSync(this.#seen.fd);
    this.#seen = undefined;
  }

  /** Undefined if there is no log. */
  #catchUp(): Seen | undefined {
    if (this.#seen && !isUnreplaced(this.#path, this.#seen)) this.close();
    try {
      this.#seen ??= { fd: openSync(this.#path, "r"), rows: new SharedRows(), bytes: 0 };
    } catch (error) {
      if (errorCode(error) === "ENOENT") return undefined;
      throw error;
    }
    const seen = this.#seen;
    const added = Buffer.allocUnsafe(fstatSync(seen.fd).size - seen.bytes);
    const length = readSync(seen.fd, added, 0, added.length, seen.bytes);
    const lines: Line[] = [];
    splitLines(added.subarray(0, length), seen.bytes, 1, lines);
    for (const { bytes } of lines) {
      seen.keptBytes ??= bytes.length;
      if (isSealed(bytes)) seen.rows.set(JSON.parse(bytes.toString()).rows);
    }
    seen.bytes += length;
    return seen;
  }

  #rewrite(rows: readonly SharedRow[]): void {
    // Without the sync, a power cut could leave the name to an empty file.
    write(this.#draft, "w", rows, this.#durable);
    renameSync(this.#draft, this.#path);
  }
}

/** A backup that is copied over the file keeps its identity, and shows in its size. */
function isUnreplaced(path: string, { fd, bytes }: Seen): boolean {
  return isAt(path, identify(fd)) && fstatSync(fd).size >= bytes;
}

function write(path: string, flags: "a" | "w", rows: readonly SharedRow[], sync: boolean): void {
  const fd = openOwn(path, flags);
  try {
    // The first newline ends a line that a full disk or a crash left unfinished.
    writeFileSync(fd, Buffer.concat([Buffer.from("\n"), seal([JSON.stringify({ rows }).slice(0, -1)])]));
    if (sync) fsyncSync(fd);
  } finally {
    closeSync(fd);
  }
}
