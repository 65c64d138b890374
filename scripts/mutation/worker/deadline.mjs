// Time limits. They count the time that this process computes or has nothing to do, and not the time that it waits for a core.
// A busy machine therefore does not make a test time out.
import { performance } from "node:perf_hooks";
import { Worker } from "node:worker_threads";

const { setInterval, clearInterval } = globalThis;
/** How far past its limit a step may compute, without yielding, before the process is killed. */
const GRACE_MS = 3000;

function cpuMs() {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1000;
}

export const spentMs = () => cpuMs() + performance.nodeTiming.idleTime;

export class Timeout extends Error {
  message = "It ran out of time.";
}

// Only another thread can end a loop that never yields.
const killAtMs = new Float64Array(new SharedArrayBuffer(8)).fill(Number.POSITIVE_INFINITY);
const watchdog = `import("node:worker_threads").then(({ workerData }) =>
  setInterval(() => (${cpuMs})() > workerData[0] && process.kill(process.pid, "SIGKILL"), 250))`;
new Worker(watchdog, { eval: true, workerData: killAtMs, execArgv: [] }).unref();

let step;

/** Runs one step: the loading of a file, a test or its clean-up. A step that is aborted is left behind. */
export async function within(limitMs, work) {
  killAtMs[0] = cpuMs() + limitMs + GRACE_MS;
  const timer = setInterval(abortIfLate, 25);
  try {
    return await new Promise((resolve, reject) => {
      step = { endMs: spentMs() + limitMs, reject };
      Promise.resolve(work()).then(resolve, reject);
    });
  } finally {
    step = undefined;
    clearInterval(timer);
    killAtMs[0] = cpuMs() + 10 * GRACE_MS;
  }
}

export const abortStep = (error) => step?.reject(error);

export function abortIfLate() {
  const isLate = step !== undefined && spentMs() > step.endMs;
  if (isLate) abortStep(new Timeout());
  return isLate;
}
