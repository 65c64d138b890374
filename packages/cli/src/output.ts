import { styleText } from "node:util";
import { safeJson, safeText } from "./text.ts";

const closing = new AbortController();

/** Fires when nothing reads standard output any more, as after `| head`. Long work should stop then. */
export const outputClosed: AbortSignal = closing.signal;

process.stdout.on("error", (error: NodeJS.ErrnoException) => {
  if (outputClosed.aborted) return;
  if (error.code !== "EPIPE") {
    note(`keelson: Cannot write the output: ${error.message}`);
    process.exitCode = 1;
  }
  closing.abort(error);
});
// There is nowhere left to report this.
process.stderr.on("error", () => {});

/** How a line stands out, where there are colours. */
export type Style = "dim" | "bold" | "red" | "yellow" | "cyan";

/** Text made safe for a stream, and styled if that is a terminal with colours. */
export function styled(stream: NodeJS.WriteStream, text: string, style?: Style): string {
  return style && stream.isTTY && stream.hasColors()
    ? styleText(style, safeText(text), { stream })
    : safeText(text);
}

/** Prints a line of a command's result on standard output. Any text is safe to pass. */
export function print(line: string, style?: Style): void {
  process.stdout.write(`${styled(process.stdout, line, style)}\n`);
}

/** Prints a value as one line of JSON on standard output. */
export function printJson(value: unknown): void {
  process.stdout.write(`${safeJson(value)}\n`);
}

/** As `printJson`, for an object with one more field: a list that need not fit in memory. */
export async function printJsonWith(
  fields: object,
  name: string,
  items: AsyncIterable<unknown>,
): Promise<void> {
  process.stdout.write(safeJson({ ...fields, [name]: [] }).slice(0, -"]}".length));
  let separator = "";
  for await (const item of atPaceOfOutput(items)) {
    process.stdout.write(separator + safeJson(item));
    separator = ",";
  }
  process.stdout.write("]}\n");
}

/** Gives items to print no faster than the output is read, and none once it is closed. */
export async function* atPaceOfOutput<T>(items: AsyncIterable<T> | Iterable<T>): AsyncIterable<T> {
  for await (const item of items) {
    yield item;
    if (process.stdout.writableNeedDrain) await flush();
    if (outputClosed.aborted) return;
  }
}

/** Prints a line for the person, not for a pipe, on standard error. Any text is safe to pass. */
export function note(line: string, style?: Style): void {
  process.stderr.write(`${styled(process.stderr, line, style)}\n`);
}

/** Waits until all that was printed has left the process. Long output calls it to bound its memory. */
export async function flush(): Promise<void> {
  const streams = [process.stdout, process.stderr];
  await Promise.all(streams.map((stream) => new Promise((resolve) => stream.write("", resolve))));
}

/** Ends the process with `process.exitCode`, losing no output. */
export async function exit(): Promise<never> {
  await flush();
  process.exit();
}
