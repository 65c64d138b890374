import {
  type BranchNode,
  FormatTooNew,
  SESSION_STATUSES,
  type SessionStanding,
  StoreCorrupt,
  type Write,
} from "@keelson/session";
import { isSealed, SEAL_BYTES, seal } from "./checksum.ts";
import type { Line } from "./lines.ts";
import { Scanner } from "./scanner.ts";

/** The format that this code writes. It reads format 1 too. */
export const FORMAT = 2;
/** JSON text has no raw tab inside a string, so a tab marks where a write starts without any parsing. */
const TAB = 0x09;
/** Most of a file is messages and values with plain names. Any other write is parsed whole. */
const MESSAGE_HEAD = /^\{"type":"entry","entry":\{"id":"([\w-]+)","parentId":"([\w-]+)","type":"message"/;
const VALUE_HEAD = /^\{"type":"(set|append)","namespace":"([\w.]+)","key":"([\w/-]*)","value":/;
const HEAD_BYTES = 160;
const ENTRY_ID_OFFSET = '{"type":"entry","entry":{"id":"'.length;

/** A file's first line. */
export interface Header {
  readonly id: string;
  readonly createdAt: number;
  /** The file starts with kept records, and is whole only if a commit line follows them. */
  readonly snapshot?: true;
}

/** A header as it was read. */
export interface StoredHeader extends Header {
  readonly format: number;
}

/** What a listing says of a session, as of some line. */
export interface Listed extends SessionStanding {
  readonly activeAt: number;
}

/** What a line says besides its writes. A commit says what is `Listed` after it, and in format 1 only `pending`. */
export interface Envelope extends Partial<Listed> {
  /** Counts the lines after the header, so that a lost or repeated one shows. */
  readonly n: number;
  /** The `seq` of the first write, or, on a line with none, of the next. */
  readonly seq: number;
  /** The line holds a record that a rewrite or an import carried over, and is not a commit. */
  readonly kept?: boolean;
  /** The `n` up to which the file had been synced when this line was written. */
  readonly synced?: number | undefined;
}

/** Where one write's JSON is, in a line or a file. */
export interface Span {
  offset: number;
  length: number;
}

/** A write that may lack its value, or its entry's body. */
export type WriteHead =
  | Exclude<Write, { readonly type: "entry" | "set" | "append" }>
  | { readonly type: "set" | "append"; readonly namespace: string; readonly key: string }
  | { readonly type: "entry"; readonly entry: BranchNode };

/** The reason to give for a line that is not as it was written. */
export const BAD_CHECKSUM = "the line fails its checksum, so it was damaged, edited or reformatted";

/** The error for damage that a crash does not explain. */
export function damage(file: string, lineNumber: number, reason: string): StoreCorrupt {
  return new StoreCorrupt(
    `${file}, line ${lineNumber}: ${reason}. The file was not changed. Restore it from a backup.`,
  );
}

/** The header line, newline included. */
export function encodeHeader(header: Header): Buffer {
  return seal([JSON.stringify({ keelson: "session", format: FORMAT, ...header }).slice(0, -1)]);
}

/** @throws StoreCorrupt or FormatTooNew. */
export function decodeHeader(file: string, line: Line | undefined): StoredHeader {
  if (!line) throw damage(file, 1, "the file is empty");
  let header: (StoredHeader & { readonly keelson?: unknown }) | null = null;
  try {
    header = JSON.parse(line.bytes.toString());
  } catch {
    // Reported below, as any other first line that is not ours.
  }
  if (header?.keelson !== "session" || typeof header.format !== "number") {
    throw damage(file, line.number, "this is not the header of a Keelson session in UTF-8");
  }
  // The version comes first, since a newer format may seal its lines in another way.
  if (header.format > FORMAT) throw new FormatTooNew(file, header.format, FORMAT);
  if (!isSealed(line.bytes)) throw damage(file, line.number, BAD_CHECKSUM);
  return header;
}

/** A line, newline included, from the JSON of its writes. */
export function encodeLine(envelope: Envelope, writes: readonly (string | Buffer)[]): Buffer {
  let opening = `{"n":${envelope.n},"seq":${envelope.seq}`;
  if (envelope.kept) opening += ',"kept":true';
  if (envelope.synced !== undefined) opening += `,"synced":${envelope.synced}`;
  if (envelope.pending) opening += ',"pending":true';
  if (envelope.status && envelope.status !== "idle") opening += `,"status":"${envelope.status}"`;
  if (envelope.lastRunFailed) opening += ',"failed":true';
  if (envelope.activeAt !== undefined) opening += `,"activeAt":${envelope.activeAt}`;
  const parts: (string | Buffer)[] = [`${opening},"writes":[`];
  for (const write of writes) parts.push(parts.length === 1 ? "\t" : ",\t", write);
  parts.push("]");
  // Encoding one string is much faster than encoding many, but a huge commit may not fit in one.
  const joinable =
    writes.every((write) => typeof write === "string" && write.length < 65_536) && writes.length < 2048;
  return seal(joinable ? [parts.join("")] : parts);
}

/** The envelope of a line, or `undefined` if the line is not as it was written. */
export function decodeEnvelope(line: Buffer): Envelope | undefined {
  if (!isSealed(line)) return undefined;
  const scanner = new Scanner(line);
  const n = scanner.count('{"n":');
  const seq = scanner.count(',"seq":');
  const kept = scanner.skip(',"kept":true');
  const synced = scanner.count(',"synced":');
  const pending = scanner.skip(',"pending":true');
  const status = scanner.skip(',"status":"')
    ? SESSION_STATUSES.find((each) => scanner.skip(each) && scanner.skip('"'))
    : "idle";
  const lastRunFailed = scanner.skip(',"failed":true');
  const activeAt = scanner.count(',"activeAt":');
  if (n === undefined || seq === undefined || !scanner.skip(',"writes":[')) return undefined;
  return { n, seq, kept, synced, pending, status, lastRunFailed, activeAt };
}

/** Finds the writes of a line that has no newline. */
export function writeSpans(line: Buffer): Span[] {
  const spans: Span[] = [];
  for (let tab = line.indexOf(TAB); tab >= 0; ) {
    const offset = tab + 1;
    tab = line.indexOf(TAB, offset);
    // One byte, a comma or the closing bracket, follows each write.
    spans.push({ offset, length: (tab < 0 ? line.length - SEAL_BYTES : tab) - 1 - offset });
  }
  return spans;
}

/** Whether one of a line's writes starts at `offset` and is `length` bytes long. */
export function isWriteAt(line: Buffer, offset: number, length: number): boolean {
  const after = offset + length + 1;
  return line[offset - 1] === TAB && (line[after] === TAB || after === line.length - SEAL_BYTES);
}

/** A write's JSON. An entry's place in the tree comes first, so that an open need not parse its body. */
export function encodeWrite(write: Write): string {
  if (write.type !== "entry") return JSON.stringify(write);
  const { id, parentId, type } = write.entry;
  return JSON.stringify({ type: "entry", entry: Object.assign({ id, parentId, type }, write.entry) });
}

/** As much of the write at a span as the index needs. The checksum vouches for the rest. */
export function decodeWriteHead(line: Buffer, { offset, length }: Span): WriteHead {
  const text = line.toString("latin1", offset, offset + Math.min(length, HEAD_BYTES));
  const address = VALUE_HEAD.exec(text);
  if (address) return { type: address[1], namespace: apart(address[2]), key: apart(address[3]) } as WriteHead;
  const head = MESSAGE_HEAD.exec(text);
  if (!head) return JSON.parse(line.toString("utf8", offset, offset + length));
  // The id is read again, because the index would keep the whole head alive through a substring of it.
  const start = offset + ENTRY_ID_OFFSET;
  const id = line.toString("latin1", start, start + (head[1] as string).length);
  return { type: "entry", entry: { id, parentId: head[2] as string, type: "message" } };
}

/** A part of a text keeps the whole alive, and with it the start of a value that may be erased later. This copy does not. */
function apart(part: string | undefined): string {
  return ` ${part}`.slice(1);
}
