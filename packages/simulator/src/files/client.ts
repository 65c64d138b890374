import { BACKGROUND_CONTEXT, type Storage, type Store } from "@keelson/session";
import { never, stackOf } from "../world/world.ts";
import type { History } from "./model/history.ts";
import type { State } from "./model/state.ts";
import { type Machine, OsProcess } from "./system/machine.ts";

/** A view that is open, with what it showed at first. */
export interface KeptView {
  readonly view: Storage;
  state?: State;
}

/** A program that uses the store. */
export class Client extends OsProcess {
  readonly writers = new Map<History, Storage>();
  readonly views: KeptView[] = [];
  readonly #openStore: () => Promise<Store>;
  #store: Promise<Store> | undefined;

  constructor(machine: Machine, name: string, openStore: () => Promise<Store>) {
    super(machine, name);
    this.#openStore = openStore;
  }

  /** Starts a task. A call in it may fail only if the disk has failed this process, and must then say so. */
  act(label: string, task: (store: Store) => Promise<unknown>) {
    const { world, disk } = this.machine;
    const { failureCount } = this;
    this.start(async () => {
      world.story?.tell(`${this.name}: ${label}`);
      try {
        this.#store ??= this.#openStore().catch((error: unknown) => {
          this.#store = undefined;
          throw error;
        });
        await task(await this.hear(this.#store));
        world.story?.tell(`  ${this.name} is done: ${label}`);
      } catch (error) {
        if (this.dead) return;
        world.story?.tell(`  ${this.name} fails to ${label}: ${error}`);
        const blamesDisk = error instanceof Error && (error.name === "StoreFailed" || "syscall" in error);
        const detail = () => `${label}: ${stackOf(error)}`;
        const wasFailed = this.failureCount > failureCount || disk.isFull;
        world.check("the store works whenever its disk does", wasFailed, detail);
        world.check("a failure of the disk is reported as one", blamesDisk, detail);
      }
    });
  }

  /** The outcome of a call to the store, unless the process has died by then. */
  hear<T>(call: Promise<T>): Promise<T> {
    return call.finally(() => (this.dead ? never() : undefined));
  }

  /** As `hear`, but gives the name of a refusal that is among those expected. */
  async hearOr<T, const Name extends string>(call: Promise<T>, ...refusals: Name[]): Promise<T | Name> {
    try {
      return await this.hear(call);
    } catch (error) {
      const refusal = refusals.find((name) => error instanceof Error && error.name === name);
      if (!refusal) throw error;
      return refusal;
    }
  }

  async closeWriter(history: History) {
    try {
      await this.hear(this.writers.get(history)?.close(BACKGROUND_CONTEXT) ?? Promise.resolve());
    } finally {
      this.writers.delete(history);
    }
  }

  /** Closes all that it has open, checks that nothing is left, and exits. */
  async quit() {
    const { machine } = this;
    for (const history of this.writers.keys())
      this.act(`close ${history.id}`, () => this.closeWriter(history));
    for (const { view } of this.views)
      this.act("close a view", () => this.hear(view.close(BACKGROUND_CONTEXT)));
    await machine.settle();
    if (this.#store) this.act("close the store", (store) => this.hear(store.close(BACKGROUND_CONTEXT)));
    await machine.settle();
    if (this.dead) return;
    const left = this.calls.openFiles.map(({ path }) => path);
    const detail = `${this.name} has ${this.timerCount} timers and the files [${left}]`;
    machine.world.check(
      "a closed store holds no descriptor or timer",
      left.length + this.timerCount === 0,
      detail,
    );
    this.exit();
  }
}
