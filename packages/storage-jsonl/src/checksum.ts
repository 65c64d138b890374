import { crc32 } from "node:zlib";

const OPENING = Buffer.from(',"crc":"');
const CLOSING = Buffer.from('"}');
const HEX_DIGITS = Buffer.from("0123456789abcdef");
const DIGIT_COUNT = 8;

/** The length of `,"crc":"89abcdef"}`, which ends every line. */
export const SEAL_BYTES = OPENING.length + DIGIT_COUNT + CLOSING.length;

/** Reused, since an open checks a seal for every line and strings made that several times slower. */
const scratch = Buffer.concat([OPENING, Buffer.alloc(DIGIT_COUNT), CLOSING]);

/**
 * Joins the parts of an unclosed JSON object, and ends it with their checksum and a newline. They are never one
 * string, since a commit may be longer than a string can be.
 */
export function seal(parts: readonly (string | Buffer)[]): Buffer {
  let size = SEAL_BYTES + 1;
  for (const part of parts) size += Buffer.byteLength(part);
  const line = Buffer.allocUnsafe(size);
  let end = 0;
  for (const part of parts) {
    if (typeof part === "string") end += line.write(part, end);
    else end += part.copy(line, end);
  }
  line.set(sealOf(line, end), end);
  line[size - 1] = 0x0a;
  return line;
}

/** Whether a line ends in the checksum of what comes before. */
export function isSealed(line: Buffer): boolean {
  const end = line.length - SEAL_BYTES;
  if (end <= 0) return false;
  const expected = sealOf(line, end);
  for (let index = 0; index < SEAL_BYTES; index++) if (line[end + index] !== expected[index]) return false;
  return true;
}

function sealOf(line: Buffer, end: number): Buffer {
  const crc = crc32(new Uint8Array(line.buffer, line.byteOffset, end));
  for (let digit = 0; digit < DIGIT_COUNT; digit++) {
    scratch[OPENING.length + digit] = HEX_DIGITS[(crc >>> (28 - 4 * digit)) & 0xf] as number;
  }
  return scratch;
}
