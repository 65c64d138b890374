import { storedName } from "@keelson/storage-postgres";
import { Closed, type Command, type Context, type Result, withoutAbortSignal } from "keelson";
import { eraseSession } from "./erase.ts";
import type { Node } from "./node.ts";
import { type Repeating, repeat } from "./repeat.ts";
import { decodeReply, encodeReply } from "./replies.ts";
import { route, type Worker } from "./worker.ts";

const POLL_INTERVAL_MS = 500;

/** The node stopped waiting for a command that is stored. It has been applied, or will be. */
export class ReplyLost extends Error {
  override readonly name = "ReplyLost";
  constructor(reason: string) {
    super(
      `The call is stored, but ${reason}. It is applied all the same; to learn its outcome, repeat it with the same id.`,
    );
  }
}

/** The part of a node that stores commands and waits for their replies. */
export class Caller {
  /** Set once the node takes no more calls. */
  closed: Closed | undefined;
  readonly #node: Node;
  readonly #worker: Worker | undefined;
  readonly #collecting: Repeating;
  /** The last insert of each session. They take turns, so that calls which do not wait still keep their order. */
  readonly #inserts = new Map<string, Promise<unknown>>();

  constructor(node: Node, worker: Worker | undefined) {
    this.#node = node;
    this.#worker = worker;
    this.#collecting = repeat(POLL_INTERVAL_MS, () => this.#collect(), node.settings.report);
    node.signals.on("reply", (number) => node.calls.has(Number(number)) && this.#collecting.trigger());
    node.signals.on("deleted", this.#collecting.trigger);
  }

  /** Stores a command, and waits until the holder of its session has applied it. */
  async call<T extends Result<unknown, Error>>(
    sessionId: string,
    command: Command,
    context: Context,
  ): Promise<T> {
    if (this.closed) throw this.closed;
    const { store, signals } = this.#node;
    const reply =
      command.kind === "delete"
        ? encodeReply(await this.#inTurn(sessionId, () => eraseSession(store, signals, sessionId)))
        : await this.#post(sessionId, command, context);
    return decodeReply(reply, sessionId);
  }

  /** Takes no more calls, and waits until those that were made are stored. */
  async stopTaking(): Promise<Closed> {
    this.closed = new Closed(
      "The cluster node is closed. Unfinished work is stored, and another node resumes it.",
    );
    await Promise.all(this.#inserts.values());
    return this.closed;
  }

  async close(): Promise<void> {
    await this.#collecting.stop();
    await this.#collect().catch(() => {});
    for (const call of this.#node.calls.values())
      call.reject(new ReplyLost("this node closed before its reply came"));
  }

  async #post(sessionId: string, command: Command, context: Context): Promise<string> {
    const { calls, mailbox } = this.#node;
    const { abortSignal } = context;
    let number: number | undefined;
    let leave: (() => void) | undefined;
    try {
      return await new Promise<string>((resolve, reject) => {
        leave = () => reject(abortSignal?.reason);
        abortSignal?.addEventListener("abort", leave);
        const insert = async () => {
          number = await mailbox.add(sessionId, command);
          if (leave) calls.set(number, { context: withoutAbortSignal(context), resolve, reject });
          // If this fails, the holder's poll or the sweep finds the command.
          route(this.#node, this.#worker, storedName(sessionId)).catch(() => {});
        };
        this.#inTurn(sessionId, insert).catch(reject);
      });
    } finally {
      if (leave) abortSignal?.removeEventListener("abort", leave);
      leave = undefined;
      if (number !== undefined) calls.delete(number);
    }
  }

  #inTurn<T>(sessionId: string, work: () => Promise<T>): Promise<T> {
    const done = (this.#inserts.get(sessionId) ?? Promise.resolve()).then(work);
    const turn = done.catch(() => {});
    this.#inserts.set(sessionId, turn);
    void turn.then(() => this.#inserts.get(sessionId) === turn && this.#inserts.delete(sessionId));
    return done;
  }

  async #collect(): Promise<void> {
    const { calls, mailbox } = this.#node;
    if (calls.size === 0) return;
    for (const { number, reply } of await mailbox.replies([...calls.keys()])) {
      if (reply !== null) calls.get(number)?.resolve(reply);
      else calls.get(number)?.reject(new ReplyLost("its reply was not collected within an hour"));
    }
  }
}
