import type { Random } from "../../world/random.ts";

const NOTHING = Buffer.alloc(0);
const BLOCK_SIZES = [16, 64, 512, 4096] as const;
/** A large file gets larger blocks, so that it is as quick to tear. */
const MOST_BLOCKS = 64;

/** A write, or without `bytes` a cut at `offset`. */
interface Change {
  readonly offset: number;
  bytes?: Buffer;
  /** The file's size and time afterwards. */
  readonly size: number;
  readonly at: number;
}

/** A file's content. Reads see every change, and the disk is sure to have only those that a sync has covered. */
export class File {
  readonly ino: number;
  readonly createdAt: number;
  /** How many of its syncs have failed. */
  failureCount = 0;
  #cache = NOTHING;
  /** The first is the whole file, as it was made or as the last power loss left it. */
  #changes: [Change, ...Change[]];
  #syncedCount = 1;
  #hasLostWrites = false;

  constructor(ino: number, now: number) {
    this.ino = ino;
    this.createdAt = now;
    this.#changes = [{ offset: 0, bytes: NOTHING, size: 0, at: now }];
  }

  get size() {
    return this.#after(this.#changes.length).size;
  }

  get modifiedAt() {
    return this.#after(this.#changes.length).at;
  }

  /** It is valid until the next change. */
  get content() {
    return this.#cache.subarray(0, this.size);
  }

  write(offset: number, bytes: Uint8Array, now: number) {
    if (bytes.length === 0) return;
    const size = Math.max(this.size, offset + bytes.length);
    this.#reserve(size);
    this.#cache.set(bytes, offset);
    this.#changes.push({ offset, bytes: Buffer.from(bytes), size, at: now });
  }

  truncate(size: number, now: number) {
    this.#reserve(size);
    this.#cache.fill(0, size);
    this.#changes.push({ offset: size, size, at: now });
  }

  sync() {
    this.#syncedCount = this.#changes.length;
  }

  /** As on Linux, what a sync failed to store may count as clean. Reads still see it, and no later sync stores it. */
  failSync(dice: Random) {
    this.failureCount++;
    for (const change of this.#changes.slice(this.#syncedCount)) {
      if (!change.bytes || dice.chance(0.3)) continue;
      change.bytes = NOTHING;
      this.#hasLostWrites = true;
    }
  }

  /**
   * Each block, the size and the time are left as they were at some moment since the last sync.
   * @param looksWhole The size and time are the latest, so that only a read can tell what was lost.
   * @returns Whether anything was.
   */
  losePower(dice: Random, looksWhole: boolean): boolean {
    const [synced, all] = [this.#syncedCount, this.#changes.length];
    if (synced === all && !this.#hasLostWrites) return false;
    const moment = () => dice.pick([synced, all, all, dice.between(synced, all)]);
    const kept = looksWhole ? all : moment();
    let { size } = this.#after(kept);
    const earlierSize = this.#after(Math.max(synced, kept - 1)).size;
    if (!looksWhole && earlierSize < size && dice.chance(0.4)) size = dice.between(earlierSize, size);

    const image = Buffer.alloc(size);
    const isInOrder = dice.chance(0.4);
    const blockSize = Math.max(dice.pick(BLOCK_SIZES), Math.ceil(size / MOST_BLOCKS));
    for (let start = 0; start < size; start += blockSize) {
      const block = image.subarray(start, start + blockSize);
      for (const change of this.#changes.slice(0, isInOrder ? kept : moment())) apply(change, block, start);
    }
    const isChanged = !image.equals(this.content);
    this.#changes = [
      { offset: 0, bytes: Buffer.from(image), size, at: this.#after(looksWhole ? all : moment()).at },
    ];
    this.#cache = image;
    this.#syncedCount = 1;
    this.#hasLostWrites = false;
    return isChanged;
  }

  #after(count: number) {
    return this.#changes[count - 1] ?? this.#changes[0];
  }

  #reserve(size: number) {
    if (size <= this.#cache.length) return;
    const larger = Buffer.alloc(size + Math.min(size, 2 ** 16) + 1024);
    this.#cache.copy(larger);
    this.#cache = larger;
  }
}

/** Makes the part of a change that falls in the block at `start`. */
function apply({ offset, bytes }: Change, block: Buffer, start: number) {
  const from = Math.max(offset - start, 0);
  if (from >= block.length) return;
  if (!bytes) block.fill(0, from);
  else if (offset + bytes.length > start) bytes.copy(block, from, Math.max(start - offset, 0));
}
