import { type BigIntStats, fstatSync, readSync, writeSync } from "node:fs";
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
  #seen: { readonly salt: bigint; readonly frame: number; readonly modifiedNs: bigint } | undefined;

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

  /** Whether only checkpoints have changed the database. If there was one, the stamp is renewed. */
  vouchesFor(database: Lockable): boolean {
    const progress = this.#readProgress();
    const stamp = this.#header.readBigUInt64BE(STAMP);
    const stats = fstatSync(database.descriptor, { bigint: true });
    if (stamp === CONDEMNED || this.#wentBack(stats)) return false;
    const due = (progress << 32n) | BigInt(crc32(`${stats.ino} ${stats.size} ${stats.mtimeNs}`));
    if (stamp === due) return true;
    if (stamp >> 32n === progress) return isInCheckpoint(this.#index) || this.#readProgress() !== progress;
    this.#write(due);
    return true;
  }

  /** A copy of all the files, with their times, brings a stamp that fits. It shows as a log that ran backwards. */
  #wentBack({ mtimeNs }: BigIntStats): boolean {
    const seen = this.#seen;
    const salt = this.#header.readBigUInt64BE(SALT);
    const frame = new DataView(this.#header.buffer).getUint32(LAST_FRAME, LITTLE_ENDIAN);
    // The salt counts up each time that the log is reused. The time alone would blame a clock that was set back.
    if (seen && (salt === seen.salt ? frame < seen.frame : salt < seen.salt && mtimeNs < seen.modifiedNs)) {
      return true;
    }
    this.#seen = { salt, frame, modifiedNs: mtimeNs };
    return false;
  }

  /** Reads the header, and gives a checksum of the fields that a checkpoint changes. */
  #readProgress(): bigint {
    const header = this.#header.fill(0);
    readSync(this.#index.descriptor, header, 0, HEADER_BYTES, 0);
    const fields = [SALT, SALT + 4, FRAMES_COPIED, FRAMES_TO_COPY].map((at) => header.readUInt32BE(at));
    return BigInt(crc32(fields.join()));
  }

  #write(stamp: bigint): void {
    this.#header.writeBigUInt64BE(stamp, STAMP);
    if (this.#index.writable) writeSync(this.#index.descriptor, this.#header, STAMP, 8, STAMP);
  }
}
