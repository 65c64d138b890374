import { fstatSync, readSync, writeSync } from "node:fs";
import { endianness } from "node:os";
import { crc32 } from "node:zlib";
import { isInCheckpoint, type Lockable } from "./gate.ts";

// The header of the log's index: sqlite.org/walformat.html. SQLite locks the bytes at STAMP, and never uses them.
const HEADER_BYTES = 136;
const LAST_FRAME = 16;
const SALT = 32;
const FRAMES_COPIED = 96;
const STAMP = 120;
const FRAMES_TO_COPY = 128;

const LITTLE_ENDIAN = endianness() === "LE";
const CONDEMNED = 0xffff_ffff_ffff_ffffn;

/**
 * Notices a copy over the database, which leaves the file's name and inode as they were.
 *
 * Only a checkpoint writes to the database, and it first changes the header of the log's index. So a database that
 * changed while that header did not was overwritten. The stamp is a checksum of each, as they were last seen together.
 * It is kept in the index, which all processes share and the first to open the store clears. Use it inside the gate.
 */
export class Stamp {
  readonly #index: Lockable;
  readonly #header = Buffer.alloc(HEADER_BYTES);
  readonly #progress = [
    this.#header.subarray(SALT, SALT + 8),
    this.#header.subarray(FRAMES_COPIED, FRAMES_COPIED + 4),
    this.#header.subarray(FRAMES_TO_COPY, FRAMES_TO_COPY + 4),
  ];
  #seen: { readonly salt: bigint; frame: number; readonly modifiedMs: number } | undefined;

  constructor(index: Lockable) {
    this.#index = index;
  }

  /** Whether a process found that the log does not belong to the database beside it. */
  get isCondemned(): boolean {
    this.#readProgress();
    return this.#header.readBigUInt64BE(STAMP) === CONDEMNED;
  }

  /** Tells the other processes, and those that come later, not to apply the log. */
  condemn(): void {
    this.#write(CONDEMNED);
  }

  /** Has the next look take the database as it finds it. */
  clear(): void {
    if (!this.isCondemned) this.#write(0n);
  }

  /** Whether only checkpoints have changed the database. If there was one, the stamp is renewed. */
  vouchesFor(database: Lockable): boolean {
    const progress = this.#readProgress();
    const stamp = this.#header.readBigUInt64BE(STAMP);
    const stats = fstatSync(database.descriptor);
    if (stamp === CONDEMNED || this.#wentBack(stats.mtimeMs)) return false;
    const due = (progress << 32n) | BigInt(crc32(Float64Array.of(stats.ino, stats.size, stats.mtimeMs)));
    if (stamp === due) return true;
    if (stamp >> 32n === progress) return isInCheckpoint(this.#index) || this.#readProgress() !== progress;
    this.#write(due);
    return true;
  }

  /** After a write: renews the stamp if the log was copied or begun anew. Gives the number of its frames. */
  renew(database: Lockable): number {
    const isCurrent = this.#readProgress() === this.#header.readBigUInt64BE(STAMP) >> 32n;
    if (isCurrent && this.#seen) this.#seen.frame = this.#lastFrame();
    else this.vouchesFor(database);
    return this.#lastFrame();
  }

  /** A copy of all the files, with their times, brings a stamp that fits. It shows as a log that ran backwards. */
  #wentBack(modifiedMs: number): boolean {
    const seen = this.#seen;
    const salt = this.#header.readBigUInt64BE(SALT);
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
    return LITTLE_ENDIAN ? this.#header.readUInt32LE(LAST_FRAME) : this.#header.readUInt32BE(LAST_FRAME);
  }

  /** Reads the header, and gives a checksum of the fields that a checkpoint changes. */
  #readProgress(): bigint {
    const header = this.#header.fill(0);
    readSync(this.#index.descriptor, header, 0, HEADER_BYTES, 0);
    return BigInt(this.#progress.reduce((sum, field) => crc32(field, sum), 0));
  }

  #write(stamp: bigint): void {
    this.#header.writeBigUInt64BE(stamp, STAMP);
    if (this.#index.writable) writeSync(this.#index.descriptor, this.#header, STAMP, 8, STAMP);
  }
}
