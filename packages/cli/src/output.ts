import { styleText } from "node:util";
import { Backlog } from "./backlog.ts";
import { safeJson, safeText } from "./text.ts";

/** A reader that takes nothing for this long has stalled. */
const STALL_MS = 1000;

let outrunsStalls = false;
let backlog: Backlog | undefined;

const closing = new AbortController();

/** Fires when nothing reads standard output any more, as after `| head`. Long work should stop then. */
const outputClosed: AbortSignal = closing.signal;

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

/** Writes text to standard output as it is. */
export function write(text: string): void {
  if (backlog) backlog.add(text);
  else process.stdout.write(text);
}

/**
 * For a command that prints from an open view of a session. While that is open, SQLite's log grows, PostgreSQL cannot
 * vacuum, and deleted text stays. So if the reader stalls, as a pager does, the command runs to its end, and the rest
 * of the output waits in a file.
 */
export function outrunStalledReader(): void {
  outrunsStalls = true;
}

/** Prints a line of a command's result on standard output. Any text is safe to pass. */
export function print(line: string, style?: Style): void {
  write(`${styled(process.stdout, line, style)}\n`);
}

/** Prints a value as one line of JSON on standard output. */
export function printJson(value: unknown): void {
  write(`${safeJson(value)}\n`);
}

/** As `printJson`, for an object with one more field: a list that need not fit in memory. */
export async function printJsonWith(
  fields: object,
  name: string,
  items: AsyncIterable<unknown>,
): Promise<void> {
  write(safeJson({ ...fields, [name]: [] }).slice(0, -"]}".length));
  let separator = "";
  for await (const item of atPaceOfOutput(items)) {
    write(separator + safeJson(item));
    separator = ",";
  }
  write("]}\n");
}

/** Gives items to print no faster than the output is read, and none once it is closed. */
export async function* atPaceOfOutput<T>(items: AsyncIterable<T> | Iterable<T>): AsyncIterable<T> {
  for await (const item of items) {
    yield item;
    if (backlog ? backlog.isFull : process.stdout.writableNeedDrain) await waitForReader();
    if (outputClosed.aborted) return;
  }
}

async function waitForReader(): Promise<void> {
  if (backlog || !outrunsStalls) return flush();
  let timer: NodeJS.Timeout | undefined;
  const stall = new Promise<boolean>((resolve) => {
    timer = setTimeout(resolve, STALL_MS, true);
  });
  if (await Promise.race([stall, sent(process.stdout, "")])) backlog = new Backlog();
  clearTimeout(timer);
}

function sent(stream: NodeJS.WriteStream, chunk: Buffer | string): Promise<void> {
  return new Promise((resolve) => stream.write(chunk, () => resolve()));
}

/** Prints a line for the person, not for a pipe, on standard error. Any text is safe to pass. */
export function note(line: string, style?: Style): void {
  process.stderr.write(`${styled(process.stderr, line, style)}\n`);
}

/** Waits until all that was printed has left the process. */
async function flush(): Promise<void> {
  for (const chunk of backlog?.take() ?? []) {
    if (outputClosed.aborted) break;
    await sent(process.stdout, chunk);
  }
  backlog = undefined;
  await Promise.all([sent(process.stdout, ""), sent(process.stderr, "")]);
}

/** Ends the process with `process.exitCode`, losing no output. */
export async function exit(): Promise<never> {
  await flush();
  process.exit();
}
