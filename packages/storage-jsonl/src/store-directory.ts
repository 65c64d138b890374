import { type BigIntStats, closeSync, fstatSync, openSync, statSync } from "node:fs";
import { basename } from "node:path";
import { StoreFailed } from "@keelson/session";

const ADVICE = "Close the repo. Put back what is gone, or restore a backup, then open it again.";

/** Which file a descriptor is. While that stays open, no other file can be taken for it. */
export type Identity = Pick<BigIntStats, "dev" | "ino">;

/** The identity of an open file. */
export function identify(fd: number): Identity {
  return fstatSync(fd, { bigint: true });
}

/**
 * The directory of an open store. Writes and syncs of a file that has lost its name succeed, so names are checked
 * before each commit and after each sync. What was found missing stays refused: made again, it would pass for whole.
 */
export class StoreDirectory {
  readonly path: string;
  readonly #fd: number;
  readonly #identity: Identity;
  readonly #lostSessions = new Map<string, StoreFailed>();
  #loss: StoreFailed | undefined;
  #closed = false;

  constructor(path: string) {
    this.path = path;
    this.#fd = openSync(path, "r");
    try {
      this.#identity = identify(this.#fd);
    } catch (error) {
      this.close();
      throw error;
    }
  }

  /** @throws StoreFailed if the directory was removed or replaced, or a file of session `id` was found to be. */
  check(id?: string): void {
    if (!this.#loss && !isAt(this.path, this.#identity)) this.#loss = this.#lost("the directory");
    const loss = this.#loss ?? (id === undefined ? undefined : this.#lostSessions.get(id));
    if (loss) throw loss;
  }

  /**
   * Checks a file that the writer of session `id` has open. A copy over the file keeps its identity, and shows in
   * its size.
   * @throws StoreFailed
   */
  checkFile(id: string, path: string, identity: Identity, size?: number): void {
    if (!this.#loss && !this.#lostSessions.has(id)) {
      if (isAt(path, identity, size)) return;
      this.#lostSessions.set(id, this.#lost(`the file ${basename(path)} of session ${JSON.stringify(id)}`));
    }
    this.check(id);
  }

  close(): void {
    if (!this.#closed) closeSync(this.#fd);
    this.#closed = true;
  }

  #lost(what: string): StoreFailed {
    return new StoreFailed(this.path, new Error(`${what} was removed or replaced while it was open`), ADVICE);
  }
}

/** Whether `path` names this file, at this size if one is given. */
export function isAt(path: string, { dev, ino }: Identity, size?: number): boolean {
  const found = statSync(path, { bigint: true, throwIfNoEntry: false });
  return found?.dev === dev && found.ino === ino && (size === undefined || Number(found.size) === size);
}
