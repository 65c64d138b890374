import { note } from "../output.ts";
import { oneLine } from "../text.ts";

const QUIET_MS = 1000;
const CLEAR_LINE = "\r\u001b[K";

/** Says how far the work has come. It is cheap enough to call for every record. */
export type Report = (detail: string) => void;

/** Runs `work`, and if it takes over a second shows how it goes: in place on a terminal, else a line now and then. */
export async function withProgress<T>(activity: string, work: (report: Report) => Promise<T>): Promise<T> {
  const { stderr } = process;
  const startedAt = performance.now();
  let dueAt = startedAt + QUIET_MS;
  let latest = "";
  let drawn = false;

  const report = (detail = latest) => {
    latest = detail;
    const now = performance.now();
    if (now < dueAt) return;
    dueAt = now + (stderr.isTTY ? 200 : 5000);
    const line = `${activity}… ${Math.round((now - startedAt) / 1000)} s${detail && `, ${detail}`}`;
    drawn = stderr.isTTY;
    if (drawn) stderr.write(CLEAR_LINE + oneLine(line, (stderr.columns || 80) - 1));
    else note(oneLine(line));
  };
  const timer = setInterval(report, 200);
  try {
    return await work(report);
  } finally {
    clearInterval(timer);
    if (drawn) stderr.write(CLEAR_LINE);
  }
}

/** A count with its noun. */
export function counted(count: number, one: string, many = `${one}s`): string {
  return `${count.toLocaleString("en-US")} ${count === 1 ? one : many}`;
}
