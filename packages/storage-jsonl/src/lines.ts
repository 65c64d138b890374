import { readSync } from "node:fs";
import { setImmediate } from "node:timers/promises";

const CHUNK_BYTES = 256 * 1024;
const NEWLINE = 0x0a;

/** A line that is not blank. */
export interface Line {
  /** Without the white space or byte order mark around it. */
  readonly bytes: Buffer;
  /** Where `bytes` starts in the file. */
  readonly offset: number;
  /** As an editor counts: from 1, blank lines included. */
  readonly number: number;
  /** Whether a newline follows it. */
  readonly ended: boolean;
}

/** Streams the lines of a file from the byte `start` up to `size`. Each batch is valid only until the next is asked for. */
export async function* readLines(
  fd: number,
  size: number,
  chunkBytes = CHUNK_BYTES,
  start = 0,
): AsyncIterable<Line[]> {
  let buffer = Buffer.allocUnsafe(Math.min(size - start + 1, chunkBytes));
  let offset = start;
  let filled = 0;
  let number = 1;
  for (let atEnd = false; !atEnd; ) {
    if (filled === buffer.length) buffer = Buffer.concat([buffer], Math.min(filled * 2, size - offset + 1));
    // A buffer that grew for one long line would otherwise be filled with more short ones than a turn has time for.
    const wanted = Math.min(
      Math.min(buffer.length, size - offset) - filled,
      Math.max(chunkBytes, CHUNK_BYTES),
    );
    // A short blocking read is cheaper than a thread hop. The rest of the process gets its turn between reads.
    if (offset + filled > start) await setImmediate();
    const bytesRead = readSync(fd, buffer, filled, wanted, offset + filled);
    filled += bytesRead;
    atEnd = bytesRead === 0 || offset + filled === size;
    if (!atEnd && !buffer.subarray(filled - bytesRead, filled).includes(NEWLINE)) continue;
    const whole = atEnd ? filled : buffer.lastIndexOf(NEWLINE, filled - 1) + 1;
    const lines: Line[] = [];
    number = splitLines(buffer.subarray(0, whole), offset, number, lines);
    yield lines;
    buffer.copyWithin(0, whole, filled);
    offset += whole;
    filled -= whole;
  }
}

/** Adds the lines of `chunk`, which starts at `offset` on line `number`. Returns the next line's number. */
export function splitLines(chunk: Buffer, offset: number, number: number, lines: Line[]): number {
  const hasByteOrderMark = offset === 0 && chunk[0] === 0xef && chunk[1] === 0xbb && chunk[2] === 0xbf;
  let next = number;
  for (let start = hasByteOrderMark ? 3 : 0; start < chunk.length; next++) {
    const newline = chunk.indexOf(NEWLINE, start);
    const stop = newline < 0 ? chunk.length : newline;
    let end = stop;
    while (start < end && isSpace(chunk[start])) start++;
    while (start < end && isSpace(chunk[end - 1])) end--;
    if (start < end) {
      const bytes = chunk.subarray(start, end);
      lines.push({ bytes, offset: offset + start, number: next, ended: newline >= 0 });
    }
    start = stop + 1;
  }
  return next;
}

function isSpace(byte: number | undefined): boolean {
  return byte === 0x20 || byte === 0x0d || byte === 0x09;
}
