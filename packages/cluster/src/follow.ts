// What a cluster adds to the host's follower: the relay of events, and care over outages.
import { OwnershipLost, StoreFailed, storedName } from "@keelson/storage-postgres";
import { type AgentHarness, type Clock, HarnessFault, type HostWatch, type Repo } from "keelson";
import { type SessionStamp, StoreFollower } from "keelson/hosting";
import type { Backend } from "./backend.ts";
import type { Settings } from "./options.ts";
import { Receiver } from "./relay/receiver.ts";
import { Sender } from "./relay/sender.ts";
import { Wire } from "./relay/wire.ts";

/** How often the sessions that run elsewhere are checked for changes. */
const POLL_INTERVAL_MS = 200;
/** Those who only wait for a result are signalled, so their sessions are checked less often. */
const RESULT_POLL_INTERVAL_MS = 2000;

/** Follows a store's sessions on whichever node they run. */
export class ClusterFollower extends StoreFollower {
  readonly #store: Backend["store"];
  readonly #wire: Wire;
  readonly #sender: Sender;
  readonly #receiver: Receiver;
  /** Each fails a watch that is still asking who runs its session, and so is no follower yet. */
  readonly #opening = new Set<(reason: Error) => void>();

  constructor(repo: Repo, backend: Backend, clock: Clock, { agent, report }: Settings) {
    super({
      repo,
      report,
      clock,
      stamps: (ids) => backend.sessions.stamps(ids.map(storedName)),
      isTransient,
      pollMs: POLL_INTERVAL_MS,
      resultPollMs: RESULT_POLL_INTERVAL_MS,
    });
    this.#store = backend.store;
    this.#wire = new Wire(backend.relayLine, clock, agent !== undefined, report);
    this.#sender = new Sender(this.#wire);
    this.#receiver = new Receiver(this.#wire, {
      ownerOf: (id) => otherOwner(backend, id),
      show: (id, prepare) => this.show(id, prepare),
      showAgain: (id) => this.showAgain(id),
    });
  }

  /** Begins to hear what other nodes watch. A node that runs nothing connects only when it first watches. */
  listen(): Promise<void> {
    return this.#wire.start();
  }

  override async watch(id: string, lane: string, tail?: number): Promise<HostWatch> {
    const remote = this.#receiver.join(id, lane, tail);
    try {
      await new Promise<void>((resolve, reject) => {
        this.#opening.add(reject);
        void remote
          .catchUp()
          .then(resolve, reject)
          .finally(() => this.#opening.delete(reject));
      });
      const watch = await super.watch(id, lane, tail, remote);
      void watch.ended.then(() => this.#receiver.leave(remote));
      // Many callers want only the snapshot, and have left by then.
      void this.#wire.nextTurn().then(() => remote.want());
      return watch;
    } catch (error) {
      this.#receiver.leave(remote);
      throw error;
    }
  }

  override async attach(harness: AgentHarness): Promise<void> {
    this.#receiver.attach(harness.session.id);
    this.#sender.attach(harness, this.#store.owner.id);
    await super.attach(harness);
  }

  override release(harness: AgentHarness, missing?: SessionStamp["missing"]): Promise<void> {
    this.#receiver.release(harness.session.id);
    this.#sender.release(harness);
    return super.release(harness, missing);
  }

  override async close(reason: Error): Promise<void> {
    await this.#wire.close();
    await super.close(reason);
    for (const fail of this.#opening) fail(reason);
  }
}

async function otherOwner({ store, sessions }: Backend, id: string): Promise<string | undefined> {
  const owner = await sessions.ownerOf(storedName(id));
  return owner === store.owner.id ? undefined : owner;
}

/** An outage, or the loss of a session, after which the same call can succeed. */
export function isTransient(error: unknown): boolean {
  return error instanceof StoreFailed || error instanceof OwnershipLost || error instanceof HarnessFault;
}
