import { BACKGROUND_CONTEXT } from "../context.ts";
import { NotErased } from "../errors.ts";
import { Repo } from "../repo.ts";
import type { Session } from "../session.ts";
import type { Storage, Store } from "../storage.ts";

/** A new, empty place for sessions, such as a temporary directory or a database schema. */
export interface TestStore {
  /** Connects to it. A test calls this several times, both after closing a connection and beside an open one. */
  open(): Store | Promise<Store>;
  /** Removes it, once every connection is closed. */
  remove?(): unknown;
}

/** Makes a store for one test. A few tests ask for two. */
export type Backend = () => TestStore | Promise<TestStore>;

/** Tests by name. */
export type Cases = Record<string, (fixture: Fixture) => Promise<void>>;

/** Waits for a delete or an erasure beside open views. A backend whose views keep the old text may say so. */
export async function besideViews(erasing: Promise<unknown>): Promise<void> {
  await erasing.catch((error: unknown) => {
    if (!(error instanceof NotErased)) throw error;
  });
}

/** One test's store, and the repos that it has opened there. */
export class Fixture {
  readonly #backend: Backend;
  readonly #store: TestStore;
  readonly #others: Fixture[] = [];
  readonly #repos: Repo[] = [];

  static async on(backend: Backend): Promise<Fixture> {
    return new Fixture(backend, await backend());
  }

  private constructor(backend: Backend, store: TestStore) {
    this.#backend = backend;
    this.#store = store;
  }

  /** A second store, which is disposed of with this one. */
  async another(): Promise<Fixture> {
    const other = await Fixture.on(this.#backend);
    this.#others.push(other);
    return other;
  }

  /** A further connection, as another process would have. */
  async connect(): Promise<Repo> {
    const repo = new Repo(await this.#store.open());
    this.#repos.push(repo);
    return repo;
  }

  /** Closes every connection and makes a new one. */
  async reconnect(): Promise<Repo> {
    for (const repo of this.#repos.splice(0)) await repo.close();
    return this.connect();
  }

  /** A new session, on a connection of its own. */
  async session(id = "s"): Promise<Session> {
    return (await this.connect()).create({ id });
  }

  /** A further connection, with no `Repo` before it. */
  async store(): Promise<Store> {
    const store = await this.#store.open();
    this.#repos.push(new Repo(store));
    return store;
  }

  /** Whether the backend has an optional method. */
  async offers(method: keyof Store): Promise<boolean> {
    return (await this.store())[method] !== undefined;
  }

  /** The backend's own view of a session, with no `Session` before it. The caller closes it. */
  async storage(id: string): Promise<Storage> {
    return (await this.store()).open(id, "read", BACKGROUND_CONTEXT);
  }

  /** Runs `check` on the writer, on a reader elsewhere, and after reopening. Returns the reopened writer. */
  async everyView(writer: Session, check: (session: Session) => Promise<void>): Promise<Session> {
    await check(writer);
    await check(await (await this.connect()).open(writer.id, { readOnly: true }));
    const reopened = await (await this.reconnect()).open(writer.id);
    await check(reopened);
    return reopened;
  }

  async dispose(): Promise<void> {
    const closed = await Promise.allSettled([
      ...this.#repos.map((repo) => repo.close()),
      ...this.#others.map((other) => other.dispose()),
    ]);
    await this.#store.remove?.();
    for (const result of closed) if (result.status === "rejected") throw result.reason;
  }
}
