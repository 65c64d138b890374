import { errorMessage } from "keelson";
import { CommandError } from "../errors.ts";

const NEWLINE = 0x0a;
/** Half of the longest string that Node can make. */
const MAX_LINE_BYTES = 256 * 1024 * 1024;
// It drops a byte order mark, and refuses what is not UTF-8 rather than put other characters in its place.
const decoder = new TextDecoder("utf-8", { fatal: true });

/** A line that is not blank. `number` is as an editor counts. */
export interface Line {
  readonly file: string;
  readonly number: number;
  readonly value?: unknown;
  /** Why it has no value. */
  readonly fault?: string;
  /** What it holds, if it has no value. */
  readonly bytes?: Buffer;
}

/** Refuses a file because of one line. */
export function badLine({ file, number }: Line, problem: string): CommandError {
  return new CommandError(`${file}, line ${number}: ${problem} Nothing was imported.`);
}

/** Runs a step that reads a line, and puts the line's place on whatever it throws. */
export function atLine<T>(line: Line, step: () => T): T {
  try {
    return step();
  } catch (error) {
    throw badLine(line, errorMessage(error).replace(/\.?$/, "."));
  }
}

/** Streams JSON Lines. Only a newline ends a line: `node:readline` also splits at U+2028, which JSON leaves raw. */
export async function* readJsonLines(file: string, chunks: AsyncIterable<Buffer>): AsyncGenerator<Line> {
  let parts: Buffer[] = [];
  let bytes = 0;
  let number = 1;
  for await (const chunk of chunks) {
    for (let start = 0; start < chunk.length; ) {
      const end = chunk.indexOf(NEWLINE, start) + 1 || chunk.length;
      parts.push(chunk.subarray(start, end));
      bytes += end - start;
      if (bytes > MAX_LINE_BYTES) throw badLine({ file, number }, "It is over 256 MiB long. Check the path.");
      start = end;
      if (chunk[end - 1] !== NEWLINE) break;
      yield* parseLine({ file, number: number++ }, Buffer.concat(parts));
      parts = [];
      bytes = 0;
    }
  }
  yield* parseLine({ file, number }, Buffer.concat(parts));
}

/** Reads a line, or a part of one. A blank one gives nothing. */
export function parseLine({ file, number }: Line, bytes: Buffer): Line[] {
  let text: string | undefined;
  try {
    text = decoder.decode(bytes).trim();
    return text === "" ? [] : [{ file, number, value: JSON.parse(text) }];
  } catch {
    return [
      { file, number, bytes, fault: text === undefined ? "It is not UTF-8 text." : "It is not whole JSON." },
    ];
  }
}
