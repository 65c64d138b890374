import type { FileHandle } from "node:fs/promises";
import { StoreCorrupt } from "@keelson/session";
import { Catalog } from "./catalog.ts";
import {
  BAD_CHECKSUM,
  damage,
  decodeEnvelope,
  decodeHeader,
  decodeWriteHead,
  type Envelope,
  FORMAT,
  type StoredHeader,
  writeSpans,
} from "./format.ts";
import { type Line, readLines } from "./lines.ts";

/** What a pass over a session's file found. */
export interface Loaded {
  readonly header: StoredHeader;
  readonly catalog: Catalog;
  readonly lastSeq: number;
  /** Format 1 did not record it, so there it is when the file was last written. */
  readonly activeAt: number;
  /** The `n` of the last good line. */
  readonly lineCount: number;
  /** Where the good part ends. What follows is a crash tail. */
  readonly goodBytes: number;
  /** Whether the good part ends in the middle of a line, for want of a newline. */
  readonly needsNewline: boolean;
  /** Whether every write is known to be synced, or comes from a writer that never syncs. */
  readonly isSynced: boolean;
  /** Where the lines start that no later line says were synced. Undefined if there is only the header. */
  readonly unsureFrom: number | undefined;
}

/** The part of a file to load. */
export interface Part {
  /** Where to stop, if not at the end. */
  readonly size?: number;
  /** A load of the same file, which ended in a newline. This one goes on from there, and takes its catalog over. */
  readonly earlier?: Loaded | undefined;
}

/**
 * Checks every line of a file and indexes it, changing nothing.
 * @throws StoreCorrupt or FormatTooNew.
 */
export async function load(file: string, handle: FileHandle, part: Part = {}): Promise<Loaded> {
  const stats = await handle.stat();
  const { size = stats.size, earlier } = part;
  const loader = new Loader(file, earlier);
  for await (const lines of readLines(handle.fd, size, undefined, earlier?.goodBytes))
    for (const line of lines) loader.read(line);
  return loader.finish(size, stats.mtimeMs);
}

/** As `load`, for one who does not hold the session's lock. */
export function loadBesideWriter(file: string, handle: FileHandle, part?: Part): Promise<Loaded> {
  return load(file, handle, part).catch((error) => {
    // A writer that replaces a crash tail during the pass makes it look damaged. Real damage shows twice.
    if (error instanceof StoreCorrupt) return load(file, handle);
    throw error;
  });
}

class Loader {
  readonly #file: string;
  readonly #catalog: Catalog;
  #header: StoredHeader | undefined;
  #inSnapshot = false;
  #lastSeq = 0;
  #activeAt: number | undefined;
  #lineCount = 0;
  #isSynced = true;
  #unsureFrom: number | undefined;
  #lastGood: Line | undefined;
  /** The first line that a crash spoiled. */
  #tail: Line | undefined;

  constructor(file: string, earlier: Loaded | undefined) {
    this.#file = file;
    this.#catalog = earlier?.catalog ?? new Catalog();
    if (!earlier) return;
    this.#header = earlier.header;
    this.#lastSeq = earlier.lastSeq;
    this.#activeAt = earlier.activeAt;
    this.#lineCount = earlier.lineCount;
    this.#isSynced = earlier.isSynced;
    this.#unsureFrom = earlier.unsureFrom;
  }

  read(line: Line): void {
    if (this.#tail) {
      this.#checkUnsynced(line, this.#tail);
      return;
    }
    if (this.#header) {
      const envelope = decodeEnvelope(line.bytes);
      if (!envelope) {
        this.#startTail(line);
        return;
      }
      this.#apply(line, envelope);
    } else {
      this.#header = decodeHeader(this.#file, line);
      this.#inSnapshot = this.#header.snapshot === true;
    }
    this.#lastGood = line;
  }

  finish(size: number, mtimeMs: number): Loaded {
    const header = this.#header ?? decodeHeader(this.#file, undefined);
    if (this.#inSnapshot) {
      throw damage(this.#file, (this.#lastGood?.number ?? 0) + 1, "the rest of the file is missing");
    }
    return {
      header,
      catalog: this.#catalog,
      lastSeq: this.#lastSeq,
      activeAt: header.format < FORMAT ? Math.floor(mtimeMs) : (this.#activeAt ?? header.createdAt),
      lineCount: this.#lineCount,
      goodBytes: this.#tail?.offset ?? size,
      needsNewline: this.#lastGood?.ended === false,
      isSynced: this.#isSynced,
      unsureFrom: this.#unsureFrom,
    };
  }

  #startTail(line: Line): void {
    // A snapshot was whole before the file got its name, so no crash can have spoiled it.
    if (this.#inSnapshot || (line.ended && !line.bytes.includes(0))) {
      throw damage(this.#file, line.number, BAD_CHECKSUM);
    }
    this.#tail = line;
    this.#checkUnsynced(line, line);
  }

  /** A disk may store later blocks and lose earlier ones, but not once a sync has covered them. */
  #checkUnsynced({ bytes }: Line, tail: Line): void {
    // The zeros may have taken the newline before a line that is otherwise whole.
    const synced = decodeEnvelope(bytes.subarray(bytes.lastIndexOf(0) + 1))?.synced ?? 0;
    if (synced > this.#lineCount) {
      throw damage(this.#file, tail.number, "the line holds zero bytes, though it had been synced");
    }
  }

  #apply(line: Line, { n, seq, kept, synced, activeAt }: Envelope): void {
    const due = this.#lineCount + 1;
    if (n !== due) {
      const fault = n > due ? "a line is missing before this one" : "the line is repeated or out of place";
      throw damage(this.#file, line.number, `${fault} (it has n ${n}, where ${due} is due)`);
    }
    const follows = this.#inSnapshot ? kept || seq > this.#lastSeq : !kept && seq === this.#lastSeq + 1;
    if (!follows) throw damage(this.#file, line.number, `its seq, ${seq}, does not follow the line before`);

    const spans = writeSpans(line.bytes);
    try {
      let next = seq;
      for (const span of spans) {
        const write = decodeWriteHead(line.bytes, span);
        this.#catalog.apply(write, next++, line.offset + span.offset, span.length);
      }
    } catch {
      throw damage(this.#file, line.number, "a write is malformed, repeats an id or lacks its parent");
    }
    this.#inSnapshot = kept === true;
    this.#lastSeq = Math.max(this.#lastSeq, seq + spans.length - 1);
    this.#activeAt = activeAt;
    this.#lineCount = n;
    this.#isSynced = synced === undefined || (spans.length === 0 && synced >= n - 1);
    if ((synced ?? n) >= n - 1) this.#unsureFrom = line.offset;
  }
}
