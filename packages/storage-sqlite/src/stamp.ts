import { fstatSync, readSync, writeSync } from "node:fs";
import { crc32 } from "node:zlib";
import { isInCheckpoint, type Lockable } from "./gate.ts";

// The header of the log's index, in 32-bit words: sqlite.org/walformat.html. SQLite locks the bytes of the two words of
// the stamp, and never uses them.
const HEADER_WORDS = 34;
const LAST_FRAME = 4;
const SALT = 8;
const FRAMES_COPIED = 24;
const STAMPED_PROGRESS = 30;
const STAMPED_FILE = 31;
const FRAMES_TO_COPY = 32;
/** The fields that a checkpoint changes. */
const PROGRESS = [SALT, SALT + 1, FRAMES_COPIED, FRAMES_TO_COPY];

const CONDEMNED = 0xffff_ffff;

/**
 * Notices a copy over the database, which leaves the file's name and inode as they were.
 *
 * Only a checkpoint writes to the database, and it first changes the header of the log's index. So a database that
 * changed while that header did not was overwritten. The stamp is a checksum of each, as they were last seen together.
 * It is kept in the index, which all processes share and the first to open the store clears. Use it inside the gate.
 */
export class Stamp {
  readonly #index: Lockable;
  readonly #words = new Uint32Array(HEADER_WORDS);
  readonly #bytes = Buffer.from(this.#words.buffer);
  readonly #progressFields = new Uint32Array(PROGRESS.length);
  readonly #fileFields = new Float64Array(3);
  #seen: { readonly salt: number; frame: number; readonly modifiedMs: number } | undefined;

  constructor(index: Lockable) {
    this.#index = index;
  }

  /** Whether a process found that the log does not belong to the database beside it. */
  get isCondemned(): boolean {
    this.#readProgress();
    return this.#is(CONDEMNED, CONDEMNED);
  }

  /** Tells the other processes, and those that come later, not to apply the log. */
  condemn(): void {
    this.#write(CONDEMNED, CONDEMNED);
  }

  /** Has the next look take the database as it finds it. */
  clear(): void {
    if (!this.isCondemned) this.#write(0, 0);
  }

  /** Whether only checkpoints have changed the database. If there was one, the stamp is renewed. */
  vouchesFor(database: Lockable): boolean {
    const progress = this.#readProgress();
    const { ino, size, mtimeMs } = fstatSync(database.descriptor);
    if (this.#is(CONDEMNED, CONDEMNED) || this.#wentBack(mtimeMs)) return false;
    this.#fileFields.set([ino, size, mtimeMs]);
    const file = crc32(this.#fileFields);
    if (this.#is(progress, file)) return true;
    if (this.#words[STAMPED_PROGRESS] === progress)
      return isInCheckpoint(this.#index) || this.#readProgress() !== progress;
    this.#write(progress, file);
    return true;
  }

  /** After a write: renews the stamp if the log was copied or begun anew. Gives the number of its frames. */
  renew(database: Lockable): number {
    const isCurrent = this.#readProgress() === this.#words[STAMPED_PROGRESS];
    if (isCurrent && this.#seen) this.#seen.frame = this.#lastFrame();
    else this.vouchesFor(database);
    return this.#lastFrame();
  }

  /** A copy of all the files, with their times, brings a stamp that fits. It shows as a log that ran backwards. */
  #wentBack(modifiedMs: number): boolean {
    const seen = this.#seen;
    // Unlike the other fields it is big-endian. Six of its eight bytes fit in a number.
    const salt = this.#bytes.readUIntBE(4 * SALT, 6);
    const frame = this.#lastFrame();
    // The salt counts up each time that the log is reused. The time alone would blame a clock that was set back.
    if (
      seen &&
      (salt === seen.salt ? frame < seen.frame : salt < seen.salt && modifiedMs < seen.modifiedMs)
    ) {
      return true;
    }
    this.#seen = { salt, frame, modifiedMs };
    return false;
  }

  #lastFrame(): number {
    return this.#words[LAST_FRAME] as number;
  }

  #is(progress: number, file: number): boolean {
    return this.#words[STAMPED_PROGRESS] === progress && this.#words[STAMPED_FILE] === file;
  }

  /** Reads the header, and gives a checksum of its progress. */
  #readProgress(): number {
    const words = this.#words.fill(0);
    readSync(this.#index.descriptor, words, 0, words.byteLength, 0);
    PROGRESS.forEach((word, index) => {
      this.#progressFields[index] = words[word] as number;
    });
    return crc32(this.#progressFields);
  }

  #write(progress: number, file: number): void {
    this.#words.set([progress, file], STAMPED_PROGRESS);
    const offset = 4 * STAMPED_PROGRESS;
    if (this.#index.writable) writeSync(this.#index.descriptor, this.#bytes, offset, 8, offset);
  }
}
