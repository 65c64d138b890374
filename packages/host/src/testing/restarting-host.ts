import { EventEmitter, once } from "node:events";
import type { Models } from "@keelson/core";
import { catchUp, type Trial } from "@keelson/runtime/testing";
import { Repo } from "@keelson/session";
import type { LocalHost } from "../create-host.ts";
import { type HostBackend, hostOver } from "../host-over.ts";
import { resolveSettings } from "../options.ts";
import { MortalHost, type TrialHostOptions } from "./mortal-host.ts";

/** After a crash, the sessions that were open wait a moment for their turn. */
const RESTART_MS = 1000;
const CRASHED = Symbol("crashed");

/** A host that is started again after each of the trial's crashes, as a supervisor would. */
export function restartingHost(trial: Trial, given: TrialHostOptions): LocalHost {
  const { clock } = trial;
  const repo = new Repo(trial.store);
  resolveSettings({ ...given, repo });
  const ports = new Set<Models | undefined>();
  const options: TrialHostOptions = {
    ...given,
    async agent(sessionId) {
      const agent = await given.agent(sessionId);
      ports.add(agent?.models);
      return agent;
    },
    onOpen(harness, sessionId) {
      trial.skipRetries(harness);
      return given.onOpen?.(harness, sessionId);
    },
  };
  const commits = new EventEmitter().setMaxListeners(0);
  let life = Promise.resolve(start());

  function start(): MortalHost {
    const mortal = new MortalHost(trial, options, () => commits.emit("commit"));
    void mortal.crashed.then(() => {
      life = trial.survey(ports).then((retryAt) => {
        void trial.skipTo(Math.max(retryAt, clock.now() + RESTART_MS));
        return start();
      });
      commits.emit("commit");
    });
    return mortal;
  }

  /** Makes a call until a host lives to answer it. */
  async function persist<T>(call: (host: LocalHost) => Promise<T>): Promise<T> {
    while (true) {
      const { host, crashed } = await life;
      const replied = Promise.race([call(host), crashed.then((): typeof CRASHED => CRASHED)]);
      if (trial.crashes.length > 0) void giveTurn(replied);
      const reply = await replied;
      if (reply !== CRASHED) return reply;
    }
  }

  /** A session that was not due at the restart waits for its turn only when it is called, and the caller moves no clock. */
  async function giveTurn(replied: Promise<unknown>): Promise<void> {
    const isWaiting = await Promise.race([
      Promise.allSettled([replied]).then(() => false),
      catchUp().then(() => true),
    ]);
    if (isWaiting) await trial.skipTo(clock.now() + RESTART_MS);
  }

  const backend: HostBackend = {
    repo,
    clock,
    // A command has its id by now, so a repeat is harmless. The receipt is made anew, with the wait below.
    apply: (id, command, context) =>
      persist((host) => host.execute(id, command, context)) as ReturnType<HostBackend["apply"]>,
    async awaitResult(id, read, { abortSignal: signal }) {
      while (true) {
        const next = once(commits, "commit", { signal });
        next.catch(() => {});
        const result = await read(await repo.open(id, { readOnly: true }));
        if (result) return result;
        await next;
      }
    },
    watch: (id, lane, tail) => persist((host) => host.watch(id, { lane, tail })),
    close: (timeoutMs) => persist((host) => host.close({ timeoutMs })),
  };
  return { ...hostOver(backend), use: (...args) => persist((host) => host.use(...args)) };
}
