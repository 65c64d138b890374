import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";

/** Bytes that this process has passed to write calls. */
function bytesWritten() {
  return Number(/^wchar: (\d+)/m.exec(readFileSync("/proc/self/io", "utf8"))[1]);
}

/** Measures `work`. CPU time is the whole process's, user and system, on every thread. */
export async function measure(work) {
  const written = bytesWritten();
  const cpu = process.cpuUsage();
  const start = performance.now();
  await work();
  const wallMs = performance.now() - start;
  const { user, system } = process.cpuUsage(cpu);
  return {
    wallMs,
    cpuMs: (user + system) / 1000,
    writtenBytes: bytesWritten() - written,
    // Not `maxRSS`, which starts from the size of the process that spawned this one.
    peakRssBytes: Number(/^VmHWM:\s+(\d+)/m.exec(readFileSync("/proc/self/status", "utf8"))[1]) * 1024,
  };
}

/** The bytes of all the files under a directory. */
export function sizeOf(directory) {
  const files = readdirSync(directory, { recursive: true }).map((path) => statSync(join(directory, path)));
  return files.reduce((sum, file) => sum + (file.isFile() ? file.size : 0), 0);
}

/** Starts to watch the event loop. The function that it returns stops, and gives the longest that a timer was kept waiting. */
export function watchStalls() {
  // The time spent waiting for a core is left out, so that other programs do not count.
  const now = () =>
    performance.now() - readFileSync("/proc/thread-self/schedstat", "utf8").split(" ")[1] / 1e6;
  let last = now();
  let longestMs = 0;
  const look = () => {
    const at = now();
    longestMs = Math.max(longestMs, at - last);
    last = at;
  };
  const timer = setInterval(look, 2);
  return () => {
    clearInterval(timer);
    look();
    return longestMs;
  };
}

/** The CPU time, in ms, of these processes and of their children, both those that run and those that have ended. */
export function cpuOfTrees(pids) {
  const MS_A_TICK = 10;
  let ticks = 0;
  for (const pid of pids.length > 0 ? readdirSync("/proc").filter(Number) : []) {
    const fields = statusOf(pid);
    if (pids.includes(Number(pid)) || pids.includes(fields[1]))
      ticks += fields[11] + fields[12] + fields[13] + fields[14];
  }
  return ticks * MS_A_TICK;
}

/** The fields of `/proc/PID/stat` that follow the name, or none if the process has just ended. */
function statusOf(pid) {
  try {
    return readFileSync(`/proc/${pid}/stat`, "utf8").split(") ").at(-1).split(" ").map(Number);
  } catch (error) {
    if (error.code === "ENOENT" || error.code === "ESRCH") return [];
    throw error;
  }
}

export const percentile = (values, rank) =>
  values.toSorted((a, b) => a - b)[Math.min(values.length - 1, Math.floor((values.length * rank) / 100))];
