// pi appends to its file without looking at how that ends. After a write that lost its newline, or was torn, the next
// record therefore lands on the same line.
import { type Line, parseLine } from "../json-lines.ts";

const RECORD_START = /\{\s*"(?:type|id|parentId|timestamp)"\s*:/g;

/** The same lines, with one item for each record of a line that holds several, and for each fragment between them. */
export async function* splitRecords(lines: AsyncIterable<Line>): AsyncGenerator<Line> {
  for await (const line of lines) yield* line.bytes ? split(line, line.bytes) : [line];
}

function* split(line: Line, bytes: Buffer): Iterable<Line> {
  // One character for each byte, because a tear can go through a character of UTF-8.
  const text = bytes.toString("latin1");
  let taken = 0;
  for (const { index: start } of text.matchAll(RECORD_START)) {
    const end = start < taken ? undefined : objectEnd(text, start);
    // A fragment can hold data that looks like a record. Only what follows it tells the two apart.
    if (end === undefined || (start > taken && /^\s*[,}\]]/.test(text.slice(end)))) continue;
    const [record] = parseLine(line, bytes.subarray(start, end));
    if (!record || !isRecord(record.value)) continue;
    yield* parseLine(line, bytes.subarray(taken, start));
    yield record;
    taken = end;
  }
  yield* parseLine(line, bytes.subarray(taken));
}

/** Where the object that starts here ends, if it does. */
function objectEnd(text: string, start: number): number | undefined {
  const marks = /\\.|["{}]/gs;
  marks.lastIndex = start;
  let depth = 0;
  let quoted = false;
  for (const { 0: mark, index } of text.matchAll(marks)) {
    if (mark === '"') quoted = !quoted;
    else if (!quoted && mark === "{") depth++;
    else if (!quoted && mark === "}" && --depth === 0) return index + 1;
  }
  return undefined;
}

/** A message's blocks have a `type` too, but only a record has its time as text. */
function isRecord(value: unknown): boolean {
  const { type, timestamp } = Object(value) as { type?: unknown; timestamp?: unknown };
  return typeof type === "string" && typeof timestamp === "string";
}
