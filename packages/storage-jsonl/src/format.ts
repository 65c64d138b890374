import { crc32 } from "node:zlib";
import { FormatTooNew, StoreCorrupt, type Write } from "@keelson/session";
import type { Line } from "./lines.ts";

const FORMAT = 1;
/** JSON text has no raw tab inside a string, so a tab marks where a write starts without any parsing. */
const TAB = 0x09;
const SEAL_BYTES = ',"crc":"00000000"}'.length;

/** A file's first line. */
export interface Header {
  readonly id: string;
  readonly createdAt: number;
  /** The file starts with kept records, and is whole only if a commit line follows them. */
  readonly snapshot?: true;
}

/** What a line says besides its writes. */
export interface Envelope {
  /** Counts the lines after the header, so that a lost or repeated one shows. */
  readonly n: number;
  /** The `seq` of the first write, or, on a line with none, of the next. */
  readonly seq: number;
  /** The line holds a record that a rewrite or an import carried over, and is not a commit. */
  readonly kept?: true;
  /** The `n` up to which the file had been synced when this line was written. */
  readonly synced?: number | undefined;
  /** The session has unfinished work after this line. */
  readonly pending?: true | undefined;
}

/** Where one write's JSON is, in a line or a file. */
export interface Span {
  offset: number;
  readonly length: number;
}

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
export function decodeHeader(file: string, line: Line | undefined): Header {
  if (!line) throw damage(file, 1, "the file is empty");
  let header: (Header & { readonly keelson?: unknown; readonly format?: unknown }) | null = null;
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
  if (!isSealed(line.bytes)) throw damage(file, line.number, "the header does not match its checksum");
  return header;
}

/** A line, newline included, from the JSON of its writes. */
export function encodeLine(envelope: Envelope, writes: readonly (string | Buffer)[]): Buffer {
  const parts: (string | Buffer)[] = [`${JSON.stringify(envelope).slice(0, -1)},"writes":[`];
  for (const write of writes) parts.push(parts.length === 1 ? "\t" : ",\t", write);
  parts.push("]");
  return seal(parts);
}

/** The envelope of a line, or `undefined` if the line is not as it was written. */
export function decodeEnvelope(line: Buffer): Envelope | undefined {
  if (!isSealed(line)) return undefined;
  const tab = line.indexOf(TAB);
  try {
    return JSON.parse(tab < 0 ? line.toString() : `${line.toString("latin1", 0, tab)}]}`);
  } catch {
    return undefined;
  }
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

/** The write at a span of a line. */
export function decodeWrite(line: Buffer, { offset, length }: Span): Write {
  return JSON.parse(line.toString("utf8", offset, offset + length));
}

/** Whether a line ends in the checksum of what comes before. */
export function isSealed(line: Buffer): boolean {
  const end = line.length - SEAL_BYTES;
  return end > 0 && line.toString("latin1", end) === sealOf(line.subarray(0, end));
}

function seal(parts: readonly (string | Buffer)[]): Buffer {
  let size = SEAL_BYTES + 1;
  for (const part of parts) size += Buffer.byteLength(part);
  const line = Buffer.allocUnsafe(size);
  let end = 0;
  for (const part of parts) end += typeof part === "string" ? line.write(part, end) : part.copy(line, end);
  line.write(`${sealOf(line.subarray(0, end))}\n`, end, "latin1");
  return line;
}

function sealOf(bytes: Buffer): string {
  return `,"crc":"${crc32(bytes).toString(16).padStart(8, "0")}"}`;
}
