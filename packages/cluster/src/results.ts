import { storedName } from "@keelson/storage-postgres";
import type { Context, OperationResult, Write } from "keelson";
import { addresses } from "keelson/core";
import { awaitResult, type FollowedSession, type ResultReader, type View } from "keelson/hosting";
import { isTransient } from "./follow.ts";
import type { Node } from "./node.ts";
import { sleep } from "./timing.ts";
import type { Worker } from "./worker.ts";

const RETRY_MS = 200;
const [RESULTS, SENDS] = [addresses.result("").namespace, addresses.send("").namespace];

/** Waits for the results of runs, on whichever node they end. */
export class Results {
  readonly #node: Node;
  readonly #worker: Worker | undefined;
  /** The sessions in which results are awaited, by the stored name that a signal carries. */
  readonly #awaited = new Map<string, { readonly id: string; count: number }>();

  constructor(node: Node, worker: Worker | undefined) {
    this.#node = node;
    this.#worker = worker;
    const lookAgain = (name: string) => {
      const awaited = this.#awaited.get(name);
      if (awaited) node.follower.ended(awaited.id);
    };
    node.signals.on("end", lookAgain).on("deleted", lookAgain);
    node.store.announce = (id, writes) =>
      writes.some(endsAWait) ? node.signals.hint("end", storedName(id)) : undefined;
  }

  /** Waits for a result, through takeovers and outages. */
  async await(id: string, read: ResultReader, context: Context): Promise<OperationResult> {
    const name = storedName(id);
    const awaited = this.#awaited.get(name) ?? { id, count: 0 };
    this.#awaited.set(name, awaited);
    awaited.count++;
    try {
      while (true) {
        const result = await awaitResult(this.#session(id, name), read, context).catch((error: unknown) =>
          isTransient(error) ? sleep(this.#node.clock, RETRY_MS) : Promise.reject(error),
        );
        if (result) return result;
      }
    } finally {
      if (--awaited.count === 0) this.#awaited.delete(name);
    }
  }

  /** A view can show a commit that is not flushed yet. So a session that is not here is read at a glance, which flushes. */
  #session(id: string, name: string): FollowedSession {
    const { follower, store } = this.#node;
    const followed = follower.session(id);
    const durable = (view?: View): View => (view?.harness ? view : { session: store.glance(id) });
    return {
      id,
      read: (job) =>
        this.#worker?.held(name) ? followed.read((view) => job(durable(view))) : job(durable()),
      follow: (waiter) => followed.follow({ ...waiter, look: (view) => waiter.look(durable(view)) }),
    };
  }
}

/** Whether a write stores a result, or takes a message back. */
function endsAWait(write: Write): boolean {
  if (write.type !== "set") return false;
  return write.namespace === RESULTS || (write.namespace === SENDS && "cancelled" in Object(write.value));
}
