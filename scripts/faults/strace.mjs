// Watching a real process's system calls, and stopping it between them.
import { execFile, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { closeSync, cpSync, mkdtempSync, openSync, readFileSync, realpathSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { promisify } from "node:util";

/** The calls that may change a file or a name. Some processors have only the forms that end in "at". */
const STOPS = "/^(p?write(v|64)?|ftruncate|(open|mkdir|rmdir|unlink|rename)(at2?)?)$";
const CHANGES = `${STOPS},fsync,fdatasync`;
const CHANGES_NOTHING = /^open(?!.*O_(CREAT|TRUNC))|\) += -1 /;

/** What goes through io_uring is no system call. With one thread for the rest, they come in one order. */
const ENV = { ...process.env, UV_USE_IO_URING: "0", UV_THREADPOOL_SIZE: "1" };

/** Skips a test where nothing can be traced, except in CI. */
export function needStrace(skip) {
  if (spawnSync("strace", ["-o", "/dev/null", "true"]).status === 0) return;
  if (process.env.CI === "true") throw new Error("CI needs a working strace.");
  skip("strace is missing, or may not trace here");
}

/** The calls in a trace of `strace -fy`, each with the lines on which it began and, if it succeeded, returned. */
export function parseTrace(text) {
  const calls = [];
  const unfinished = new Map();
  for (const [line, row] of text.split("\n").entries()) {
    const [, thread, name, file = ""] = /^(\d+) +(?:(\w+)\((?:\d+<([^>]*)>)?|<\.\.\.)/.exec(row) ?? [];
    if (!thread) continue;
    const call = name ? { name, file, data: row.replaceAll("\\", ""), began: line } : unfinished.get(thread);
    if (name) calls.push(call);
    if (row.endsWith("<unfinished ...>")) unfinished.set(thread, call);
    else if (call && /\) += \d+(<.*>)?$/.test(row)) call.returned = line;
  }
  return calls;
}

/** Runs a Node program to its end, and gives the calls by which it may have changed anything. */
export function traceChanges(program) {
  return inScratch(async (scratch) => {
    const output = join(scratch, "trace");
    const flags = ["-fy", "--seccomp-bpf", "-s", "120", "-e", `trace=${CHANGES}`, "-o", output];
    await promisify(execFile)("strace", [...flags, process.execPath, ...program], { env: ENV });
    return parseTrace(readFileSync(output, "utf8"));
  });
}

/**
 * Runs a Node program, and stops it after each call that prints or that changes something in `directory`. A kill then
 * would leave the files just as they are, so one run shows all that kills can leave.
 * @param programFor Gives the program's script and arguments, for a directory.
 * @param onStop Is given strace's line for the call. If it returns "kill", the process gets SIGKILL.
 * @returns Whether it was killed.
 */
export function stepThrough(programFor, directory, onStop) {
  return inScratch(async (scratch) => {
    // Node's threads also write to wake each other, and two that stop at once could not be told apart. So only certain
    // paths are watched, which a first run on a copy finds.
    const [copy, printed] = [join(scratch, "copy"), join(scratch, "printed")];
    cpSync(directory, copy, { recursive: true });
    const text = (await traceChanges(programFor(copy))).map(({ data }) => data).join("\n");
    const paths = new Set(
      text
        .split(copy)
        .slice(1)
        .map((rest) => directory + /^[^">]*/.exec(rest)[0]),
    );
    const flags = [...paths, printed].flatMap((path) => ["-P", path]);
    flags.push("-fy", "-s", "80", "-e", `trace=${CHANGES}`, "-e", `inject=${STOPS}:signal=STOP`);
    // Lines that are piped name their thread even while there is only one.
    const command = [...flags, "-o", "|cat >&2", process.execPath, ...programFor(directory)];
    const stdout = openSync(printed, "w");
    const strace = spawn("strace", command, { env: ENV, stdio: ["ignore", stdout, "pipe"] });
    closeSync(stdout);
    return followStops(strace, onStop);
  });
}

async function followStops(strace, onStop) {
  const closed = once(strace, "close");
  const [lastCalls, said] = [new Map(), []];
  let [stopping, isKilled] = [undefined, false];
  for await (const row of createInterface({ input: strace.stderr })) {
    const [, thread, text] = /^(\d+) +(.*)/.exec(row) ?? [];
    if (!thread) said.push(row);
    else if (/^\w+\(/.test(text)) lastCalls.set(thread, text);
    else if (text.startsWith("--- SIGSTOP")) stopping = thread;
    else if (text.startsWith("--- stopped") && thread === stopping) {
      stopping = undefined;
      const call = lastCalls.get(thread);
      // So a process is not left stopped if `onStop` throws.
      isKilled = true;
      try {
        isKilled = !CHANGES_NOTHING.test(call) && onStop(call) === "kill";
      } finally {
        process.kill(Number(thread), isKilled ? "SIGKILL" : "SIGCONT");
      }
    }
  }
  const [code] = await closed;
  if (code !== 0 && !isKilled) throw new Error(`The traced program failed: ${said.join("\n")}`);
  return isKilled;
}

async function inScratch(work) {
  const scratch = realpathSync(mkdtempSync(join(tmpdir(), "keelson-strace-")));
  return work(scratch).finally(() => rmSync(scratch, { recursive: true }));
}
