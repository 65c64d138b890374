import { closeSync, fstatSync, openSync, statSync } from "node:fs";
import { open } from "node:fs/promises";
import { sep } from "node:path";
import { dueRow, type IndexQuery, type IndexRow, MemoryIndex } from "@keelson/session";
import { inBursts } from "./bursts.ts";
import { errorCode } from "./files.ts";
import { FORMAT, type Listed } from "./format.ts";
import { type Rows, withoutHistory } from "./history.ts";
import { decodeRecord, type IndexLog, type Summary, stampOf, tagOf } from "./index-log.ts";
import { readLines } from "./lines.ts";
import { describe, idOfFile, isUnreadable, sessionNames } from "./listing.ts";
import { loadBesideWriter } from "./load.ts";
import { EXTENSION, isShortened } from "./names.ts";
import { Reader } from "./reader.ts";

/** The log knows nothing of a file that was copied in by hand, so this share of the time goes to looking at them all. */
const SURVEY_SHARE = 0.001;
const MIN_SURVEY_INTERVAL_MS = 1000;
const MAX_SURVEY_INTERVAL_MS = 600_000;
/** Nobody can say that an unreadable session has nothing to do. As due, it gets opened and its fault is reported. */
const UNREADABLE: Rows = [[dueRow(0, "unreadable").key, 0]];
/** Stands for the stamp of a file that cannot be looked at. */
const NO_STAMP = "unreadable";

/** What the index holds of one session. */
interface Known {
  /** Of the file that the rows were read from. Undefined if they must be read again. */
  stamp: string | undefined;
  readonly id: string;
  readonly listed: Listed | undefined;
}

/** The sessions that this process is writing, by name. Their rows are at hand. */
export type Writers = Map<string, { readonly id: string; readonly session: Reader }>;

/** A store's index in memory. It is built at the first scan, and each later one reads only what the log has gained. */
export class StoreIndex {
  readonly #writers: Writers;
  readonly #holdsHistory: boolean;
  readonly #root: string;
  readonly #log: IndexLog;
  readonly #rows = new MemoryIndex();
  readonly #known = new Map<string, Known>();
  /** The log as it was last read. While it is open, no other file can get its inode. */
  #read: { readonly fd: number; readonly ino: bigint; bytes: number } | undefined;
  /** The sessions that the disk failed to read. That may pass, and nothing in the log would say so. */
  readonly #failed = new Set<string>();
  #surveyAt = 0;
  #updating: Promise<unknown> = Promise.resolve();

  /** @param holds The log has no history, so an index that holds `all` reads the file of each session that has some. */
  constructor(root: string, log: IndexLog, writers: Writers, holds: "work" | "all") {
    this.#writers = writers;
    this.#holdsHistory = holds === "all";
    this.#root = root;
    this.#log = log;
  }

  async scan(query: IndexQuery): Promise<IndexRow[]> {
    if (query.limit === 0) return [];
    return this.#upToDate(() => this.#rows.scan(query));
  }

  /** Gives a way to look up, by name, what to list of the sessions whose files have format 1. */
  listedOfFormat1(): Promise<(name: string) => Listed | undefined> {
    return this.#upToDate(() => (name: string) => this.#known.get(name)?.listed);
  }

  close(): void {
    if (this.#read) closeSync(this.#read.fd);
    this.#read = undefined;
  }

  #upToDate<T>(read: () => T): Promise<T> {
    const result = this.#updating.then(() => this.#update()).then(read);
    this.#updating = result.catch(() => (this.#surveyAt = 0));
    return result;
  }

  async #update(): Promise<void> {
    const startedAt = performance.now();
    const { names, erased } = await this.#readLog();
    for (const name of this.#failed) names.add(name);
    this.#failed.clear();
    const isSurvey = startedAt >= this.#surveyAt;
    if (isSurvey || erased.size > 0) {
      for await (const burst of inBursts(await sessionNames(this.#root), this.#known.keys()))
        for (const name of burst) if (isSurvey || erased.has(tagOf(name))) names.add(name);
    }
    for await (const burst of inBursts(names)) {
      const loaded: Summary[] = [];
      for (const name of burst) {
        const summary = this.#recall(name) ? undefined : await this.#load(name);
        if (summary) loaded.push(summary);
      }
      if (loaded.length > 0) await this.#log.summarize(loaded);
    }
    if (!isSurvey) return;
    const now = performance.now();
    const intervalMs = Math.max((now - startedAt) / SURVEY_SHARE, MIN_SURVEY_INTERVAL_MS);
    this.#surveyAt = now + Math.min(intervalMs, MAX_SURVEY_INTERVAL_MS);
  }

  /** Takes in the log's new lines, and gives the sessions that they are about. Those must be compared with their files. */
  async #readLog() {
    const news = { names: new Set<string>(), erased: new Set<number>() };
    const look = () => statSync(this.#log.path, { bigint: true, throwIfNoEntry: false });
    const seen = look();
    if (seen?.ino === this.#read?.ino && Number(seen?.size ?? 0) === (this.#read?.bytes ?? 0)) return news;
    const size = await this.#log.settled(() => {
      const found = look();
      if (!this.#read || found?.ino !== this.#read.ino || found.size < this.#read.bytes) {
        this.close();
        this.#surveyAt = 0;
        if (found) this.#read = { fd: openSync(this.#log.path, "r"), ino: found.ino, bytes: 0 };
      }
      return this.#read ? fstatSync(this.#read.fd).size : 0;
    });
    if (!this.#read) return news;
    for await (const lines of readLines(this.#read.fd, size, undefined, this.#read.bytes)) {
      for (const line of lines) {
        const record = decodeRecord(line);
        if (record && "erased" in record) news.erased.add(record.erased);
        if (!record || !("name" in record)) continue;
        news.names.add(record.name);
        const known = this.#known.get(record.name);
        if (!("stamp" in record)) {
          if (known) known.stamp = undefined;
        } else if (this.#canUse(record)) this.#replace(record.name, record);
      }
    }
    this.#read.bytes = size;
    return news;
  }

  #canUse(summary: Summary): boolean {
    return !(this.#holdsHistory && summary.hasHistory);
  }

  /** Brings a session's rows up to date, unless that takes reading its file. */
  #recall(name: string): boolean {
    const writer = this.#writers.get(name);
    if (writer) {
      const { id, session } = writer;
      this.#replace(name, { id, rows: this.#holdsHistory ? session.indexRows() : session.workRows().rows });
      return true;
    }
    const stamp = this.#stampOf(name);
    if (stamp === undefined) this.#replace(name, undefined);
    return stamp !== NO_STAMP && stamp === this.#known.get(name)?.stamp;
  }

  /** Reads a session's rows from its file. Gives them if they are worth keeping in the log. */
  async #load(name: string): Promise<Summary | undefined> {
    const file = this.#fileOf(name);
    // Taken first, so that a commit during the read makes it differ.
    const stamp = this.#stampOf(name);
    const id = await idOfFile(file, name);
    this.#replace(name, undefined);
    if (stamp === undefined) return undefined;
    if (id === undefined) {
      if (isShortened(name)) this.#failed.add(name);
      return undefined;
    }
    try {
      const { rows, listed, isSynced } = await readRows(file);
      const summary = { name, stamp, id, listed, ...withoutHistory(rows) };
      this.#replace(name, this.#holdsHistory ? { ...summary, rows } : summary);
      return isSynced && this.#canUse(summary) ? summary : undefined;
    } catch (error) {
      if (errorCode(error) !== "ENOENT" && !isUnreadable(error)) throw error;
      if (errorCode(error) === "EIO") this.#failed.add(name);
      if ((await describe(id, file))?.bare.pending) this.#replace(name, { id, rows: UNREADABLE });
      return undefined;
    }
  }

  #replace(name: string, session: (Pick<Summary, "id" | "rows"> & Partial<Summary>) | undefined): void {
    const known = this.#known.get(name);
    if (known) this.#rows.deleteSession(known.id);
    if (!session) {
      this.#known.delete(name);
      return;
    }
    for (const [key, value] of session.rows) this.#rows.set(session.id, key, value);
    this.#known.set(name, { stamp: session.stamp, id: session.id, listed: session.listed });
  }

  #stampOf(name: string): string | undefined {
    try {
      return stampOf(this.#fileOf(name));
    } catch (error) {
      if (isUnreadable(error)) return NO_STAMP;
      throw error;
    }
  }

  /** Not `join`, which costs as much as the system call that follows. */
  #fileOf(name: string): string {
    return this.#root + sep + name + EXTENSION;
  }
}

async function readRows(file: string): Promise<{ rows: Rows; listed?: Listed; isSynced: boolean }> {
  const handle = await open(file, "r");
  try {
    const loaded = await loadBesideWriter(file, handle);
    const session = new Reader(file, handle, loaded);
    const { header, catalog, activeAt, isSynced } = loaded;
    if (header.format >= FORMAT) return { rows: session.indexRows(), isSynced };
    const gained = session.migrationWrites();
    const rows = [...session.indexRows(), ...gained.map(({ key, value }) => [key, value] as const)];
    return { rows, listed: { ...catalog.standingAfter(gained), activeAt }, isSynced };
  } finally {
    await handle.close();
  }
}
