// Thousands of jobs share this process, many of them with broken code.
import { AsyncLocalStorage } from "node:async_hooks";
import childProcess from "node:child_process";
import { syncBuiltinESMExports } from "node:module";
import { Socket } from "node:net";
import { context, metrics, propagation, trace } from "@opentelemetry/api";
import { vi } from "vitest";

const LOOPBACK = /^(localhost|127(\.\d+){3}|::1)$/;

/**
 * Keeps tests in this process, since another would have no mutants, and on this machine, wherever a mutant sends a request.
 * @returns A function that undoes what a job has left behind.
 */
export function confine(onRefusal) {
  function refuse(what) {
    const error = new Error(`It ${what}.`);
    onRefusal(error);
    throw error;
  }
  const refuseProcess = () => refuse("starts a process");
  childProcess.ChildProcess.prototype.spawn = refuseProcess;
  for (const name of ["spawnSync", "execSync", "execFileSync"]) childProcess[name] = refuseProcess;
  syncBuiltinESMExports();

  const { connect } = Socket.prototype;
  Socket.prototype.connect = function (...args) {
    const [first, second] = args.flat();
    const host = first?.host ?? (typeof second === "string" ? second : "localhost");
    return LOOPBACK.test(host) ? connect.apply(this, args) : refuse(`connects to ${host}`);
  };

  // A test that was left behind would go on polling, or moving its fake clock.
  // `vi.waitFor` polls with Vitest's own copies of the timers.
  const [timers, immediates] = [[], []];
  const safeTimers = Object.getOwnPropertySymbols(globalThis).find(
    (key) => key.description === "vitest:SAFE_TIMERS",
  );
  for (const owner of [globalThis, globalThis[safeTimers]]) {
    for (const name of ["setTimeout", "setInterval", "setImmediate"]) {
      owner[name] = new Proxy(owner[name], {
        apply(set, _, args) {
          const timer = set(...args);
          (name === "setImmediate" ? immediates : timers).push(timer);
          return timer;
        },
      });
    }
  }

  // On Node 20 every promise costs more for each storage that was ever used, and each load of the runtime makes new ones.
  const storages = new Set();
  const { run } = AsyncLocalStorage.prototype;
  AsyncLocalStorage.prototype.run = function (...args) {
    storages.add(this);
    return run.apply(this, args);
  };

  const { fetch, console } = globalThis;
  const directory = process.cwd();
  return () => {
    vi.useRealTimers().restoreAllMocks().unstubAllGlobals().unstubAllEnvs().resetConfig();
    for (const timer of timers.splice(0)) clearTimeout(timer);
    for (const immediate of immediates.splice(0)) clearImmediate(immediate);
    for (const storage of storages) storage.disable();
    storages.clear();
    for (const api of [context, metrics, propagation, trace]) api.disable();
    Object.assign(globalThis, { fetch, console });
    process.chdir(directory);
  };
}
