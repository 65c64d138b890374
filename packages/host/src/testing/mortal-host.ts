// A host that crashes is not closed, since closing is work that a killed process never does. It is frozen: from then on
// no timer of its fires and no commit of its returns, and its sessions are unlocked behind its back.
import type { Clock } from "@keelson/runtime";
import { overriding, type Trial } from "@keelson/runtime/testing";
import { BACKGROUND_CONTEXT, Repo, type Storage, type Store } from "@keelson/session";
import { createHost, type LocalHost } from "../create-host.ts";
import type { HostOptions } from "../options.ts";

/** The options of a host in a crash test. The trial has the store and the clock. */
export type TrialHostOptions<ToolContext = unknown> = Omit<HostOptions<ToolContext>, "repo" | "clock">;

const never = () => new Promise<never>(() => {});

/** One life of a host, which ends at the trial's next crash. */
export class MortalHost {
  readonly host: LocalHost;
  /** Resolves once it has crashed, and its sessions can be opened again. */
  readonly crashed: Promise<unknown>;
  readonly #trial: Trial;
  readonly #writers = new Set<Storage>();
  #isDead = false;
  #die = () => {};

  constructor(trial: Trial, options: TrialHostOptions, onCommit: () => void) {
    this.#trial = trial;
    this.crashed = new Promise<void>((resolve) => {
      this.#die = resolve;
    }).then(() => Promise.all([...this.#writers].map((storage) => storage.close(BACKGROUND_CONTEXT))));
    const clock: Clock = {
      ...trial.clock,
      setTimer: (callback, ...rest) => trial.clock.setTimer(() => this.#isDead || callback(), ...rest),
    };
    this.host = createHost({ ...options, clock, repo: new Repo(this.#store(onCommit)) });
  }

  #store(onCommit: () => void): Store {
    const trial = this.#trial;
    const crash = () => {
      this.#isDead = true;
      this.#die();
      return never();
    };
    const open: Store["open"] = async (id, mode, context) => {
      const storage = await trial.store.open(id, mode, context);
      if (mode === "read") return storage;
      if (this.#isDead) return storage.close(context).then(never);
      this.#writers.add(storage);
      return overriding(storage, {
        commit: this.#whileAlive((...args) => trial.commit(id, storage, crash, ...args).then(onCommit)),
        sync: this.#whileAlive((...args) => storage.sync(...args)),
        close: this.#whileAlive((...args) => {
          this.#writers.delete(storage);
          return storage.close(...args);
        }),
      });
    };
    return { ...trial.store, open: this.#whileAlive(open) };
  }

  #whileAlive<Args extends unknown[], T>(call: (...args: Args) => Promise<T>): (...args: Args) => Promise<T> {
    return (...args) => (this.#isDead ? never() : call(...args));
  }
}
