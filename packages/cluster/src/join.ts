import { type Host, Repo, systemClock } from "keelson";
import { hostOver } from "keelson/hosting";
import type { Backend } from "./backend.ts";
import { Caller } from "./caller.ts";
import { ClusterFollower } from "./follow.ts";
import type { Node } from "./node.ts";
import type { Settings } from "./options.ts";
import { Results } from "./results.ts";
import { Signals } from "./signals.ts";
import { Wakes } from "./wakes.ts";
import { Worker } from "./worker.ts";

/** Puts a node together over its backend, which it closes in the end. */
export async function join(backend: Backend, settings: Settings): Promise<Host> {
  const { store, mailbox, sessions, jobs } = backend;
  const { clock = systemClock, agent, report } = settings;
  const repo = new Repo(store);
  const signals = new Signals(backend.hintLine, clock, report);
  const wakes = new Wakes(backend, signals, clock, settings);
  const follower = new ClusterFollower(repo, backend, clock, settings);
  await Promise.all([signals.started, agent && follower.listen()]);
  const node: Node = {
    settings,
    clock,
    store,
    repo,
    mailbox,
    sessions,
    wakes,
    signals,
    follower,
    calls: new Map(),
  };
  const worker = agent && new Worker(node, agent);
  const caller = new Caller(node, worker);
  const results = new Results(node, worker);
  return hostOver({
    repo,
    clock,
    apply: (id, command, context) => caller.call(id, command, context),
    awaitResult: (id, read, context) => results.await(id, read, context),
    watch: (id, lane, tail) =>
      caller.closed ? Promise.reject(caller.closed) : follower.watch(id, lane, tail),
    async close(timeoutMs) {
      const [reason] = await Promise.all([caller.stopTaking(), worker?.close(timeoutMs)]);
      await Promise.all([caller.close(), follower.close(reason), jobs.stop(), signals.close()]);
      await repo.close();
    },
  });
}
