// The log through which the processes of a store learn of each other's index rows.
//
// The rows themselves are in the session files, and the log only saves reading those. It has two kinds of line. A
// summary gives a session's rows, and counts only while the file still has the size and time that it names. A notice
// says that a session's rows change now. The writer holds the log's lock from before the notice until its commit is
// written, and a reader takes that lock to see where the log ends. So every notice that a reader meets is of a commit
// that has been made or never will be, and no commit is without one, wherever a kill falls. Commits never sync the log:
// power loss ends every process, and a process starts by comparing each file with its summary. A disk may keep a file's
// size and time but lose its last blocks, so a summary is written only of commits that are synced.
import {
  closeSync,
  fstatSync,
  openSync,
  readSync,
  renameSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { crc32 } from "node:zlib";
import { inBursts } from "./bursts.ts";
import { isSealed, seal } from "./checksum.ts";
import { openOwn } from "./files.ts";
import type { Listed } from "./format.ts";
import type { WorkRows } from "./history.ts";
import { type Line, readLines } from "./lines.ts";
import { sessionNames } from "./listing.ts";
import { underLock } from "./locks.ts";
import { LogErasure } from "./log-erasure.ts";
import { EXTENSION, OWN_DIRECTORY, type SessionPaths } from "./names.ts";

/** The log is rewritten once it has grown by its size after the last rewrite, and by this much. */
const MIN_GROWTH_BYTES = 1024 * 1024;
const HEAD_BYTES = 64;
const SUMMARY_HEAD = /^\{"name":"([^"]+)","stamp"/;
const SUMMARY_HEAD_BYTES = 160;

/** A session's rows but for its history, while its file has this stamp. */
export interface Summary extends WorkRows {
  readonly name: string;
  readonly stamp: string;
  readonly id: string;
  /** Given for a file of format 1, whose lines do not say it. */
  readonly listed?: Listed | undefined;
}

/** A line of the log. The notice of a delete has only the `tagOf` a name, so that the id goes with the session. */
export type LogRecord = Summary | { readonly name: string } | { readonly erased: number };

/** Sessions that share a tag are looked at needlessly, and no worse. */
export function tagOf(name: string): number {
  return crc32(name);
}

/** Differs once a file has been written to or replaced. Undefined if there is no file. */
export function stampOf(file: string): string | undefined {
  const stats = statSync(file, { throwIfNoEntry: false });
  return stats && `${stats.size}/${stats.mtimeMs}`;
}

/** What is on a line, unless a crash has spoiled it. The log's header has none of a record's fields. */
export function decodeRecord({ bytes }: Line): LogRecord | undefined {
  return isSealed(bytes) ? JSON.parse(bytes.toString()) : undefined;
}

/** The log of one store. */
export class IndexLog {
  readonly path: string;
  readonly #draft: string;
  readonly #root: string;
  readonly #durable: boolean;
  #rewriteAtBytes = MIN_GROWTH_BYTES;
  #wantsRewrite = false;

  constructor(root: string, durable: boolean) {
    this.#root = root;
    this.#durable = durable;
    this.path = join(root, OWN_DIRECTORY, "index");
    this.#draft = `${this.path}.draft`;
  }

  /** Runs `change`, which changes a session's rows without yielding. */
  announce({ name }: SessionPaths, change: () => void): Promise<void> {
    return this.#locked("write", () => {
      this.#append([{ name }]);
      change();
    });
  }

  /** Adds the summaries whose files are still as they were. It never fails, since a reader can do without them. */
  async summarize(summaries: readonly Summary[]): Promise<void> {
    const isCurrent = ({ name, stamp }: Summary) => stampOf(join(this.#root, name + EXTENSION)) === stamp;
    // Under the lock, so that the rows of a session that was deleted meanwhile do not come back.
    await this.#locked("write", () => this.#append(summaries.filter(isCurrent))).catch(() => {});
  }

  /**
   * Takes all that the log says of a session out of it, and runs `remove`. The caller then syncs the log's directory.
   * @param lines Finding them reads the whole log, so many deletes leave that for `dropDeleted`.
   * @param remove Absent for a session that is gone already. If its id has a new one by now, nothing is done.
   */
  async forget({ name, file }: SessionPaths, lines: "now" | "later", remove?: () => void): Promise<void> {
    let erasure: LogErasure | undefined;
    try {
      await this.#locked("write", () => {
        if (!remove && stampOf(file)) return;
        try {
          rmSync(this.#draft, { force: true });
          this.#append([{ erased: tagOf(name) }]);
          if (lines === "now") erasure = new LogErasure(this.path, name);
        } catch {
          this.#empty();
        }
        remove?.();
      });
    } finally {
      await erasure?.finish(this.#durable).catch(() => this.#locked("write", () => this.#empty()));
    }
  }

  /** Takes out the lines of every session that has no file. */
  dropDeleted(): Promise<void> {
    return underLock(`${this.path}.lock`, "write", () => this.#rewrite().catch(() => this.#empty()));
  }

  /** Runs `look` while no change is under way. */
  settled<T>(look: () => T): Promise<T> {
    return this.#locked("read", look);
  }

  #locked<T>(mode: "read" | "write", work: () => T): Promise<T> {
    return underLock(`${this.path}.lock`, mode, () => {
      const result = work();
      if (mode === "read" || !this.#wantsRewrite) return result;
      this.#wantsRewrite = false;
      // The old log is as good, so a full disk does not fail a commit here.
      return this.#rewrite()
        .catch(() => (this.#rewriteAtBytes *= 2))
        .then(() => result);
    });
  }

  #append(records: readonly LogRecord[]): void {
    const fd = openOwn(this.path, "a+");
    try {
      // The first newline ends a line that a full disk or a crash left unfinished.
      writeFileSync(fd, Buffer.concat([Buffer.from("\n"), ...records.map(encodeRecord)]));
      this.#wantsRewrite = this.#isOvergrown(fd);
    } finally {
      closeSync(fd);
    }
  }

  #isOvergrown(fd: number): boolean {
    const { size } = fstatSync(fd);
    if (size < this.#rewriteAtBytes) return false;
    // Another process may have rewritten it.
    const head = Buffer.alloc(HEAD_BYTES);
    readSync(fd, head, 0, HEAD_BYTES, 0);
    const keptBytes = Number(/^\{"keptBytes":(\d+)/.exec(head.toString("latin1"))?.[1] ?? 0);
    this.#rewriteAtBytes = 2 * keptBytes + MIN_GROWTH_BYTES;
    return size >= this.#rewriteAtBytes;
  }

  /** A delete must work on a full disk. An empty log needs no room, and has readers look at every file. */
  #empty(): void {
    closeSync(this.#openDraft());
    renameSync(this.#draft, this.path);
  }

  /** Always a new file, since power loss could bring back what an old one held. */
  #openDraft(): number {
    rmSync(this.#draft, { force: true });
    return openOwn(this.#draft, "w");
  }

  /** Replaces the log with the last summary of each session that has a file. It keeps the lock, but not the event loop. */
  async #rewrite(): Promise<void> {
    const summaries = await this.#readSummaries();
    const kept: string[] = [];
    let keptBytes = 0;
    for await (const names of inBursts(await sessionNames(this.#root))) {
      const lines = names.map((name) => summaries.get(name) ?? "").join("");
      kept.push(lines);
      keptBytes += lines.length;
    }
    const fd = this.#openDraft();
    try {
      writeFileSync(fd, encodeRecord({ keptBytes }));
      for (const lines of kept) {
        writeFileSync(fd, lines, "latin1");
        await setImmediate();
      }
    } finally {
      closeSync(fd);
    }
    renameSync(this.#draft, this.path);
    this.#rewriteAtBytes = 2 * keptBytes + MIN_GROWTH_BYTES;
  }

  /** Each session's last summary, as a line with one character for each byte. */
  async #readSummaries(): Promise<Map<string, string>> {
    const summaries = new Map<string, string>();
    const fd = openSync(this.path, "r");
    try {
      for await (const lines of readLines(fd, fstatSync(fd).size)) {
        for (const { bytes } of lines) {
          const name = SUMMARY_HEAD.exec(bytes.toString("latin1", 0, SUMMARY_HEAD_BYTES))?.[1];
          if (name && isSealed(bytes)) summaries.set(name, `${bytes.toString("latin1")}\n`);
        }
      }
    } finally {
      closeSync(fd);
    }
    return summaries;
  }
}

function encodeRecord(record: object): Buffer {
  return seal([JSON.stringify(record).slice(0, -1)]);
}
