import { storedName } from "@keelson/storage-postgres";
import {
  Closed,
  type Command,
  type CommandReplies,
  type Context,
  err,
  SessionNotFound,
  withoutAbortSignal,
} from "keelson";
import { eraseSession } from "./erase.ts";
import type { Attempt } from "./mailbox.ts";
import type { Node } from "./node.ts";
import { decodeReply } from "./replies.ts";
import { type Repeating, repeat } from "./timing.ts";
import { route, type Worker } from "./worker.ts";

const POLL_INTERVAL_MS = 500;

type Reply = CommandReplies[Command["kind"]];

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
  /** The highest number of a command, of any node, that is known to have its reply. */
  #lastReplied = 0;

  constructor(node: Node, worker: Worker | undefined) {
    this.#node = node;
    this.#worker = worker;
    this.#collecting = repeat(node.clock, POLL_INTERVAL_MS, () => this.#collect(), node.settings.report);
    node.signals.on("reply", (number) => {
      this.#lastReplied = Math.max(this.#lastReplied, Number(number) || 0);
      if (node.calls.has(Number(number))) this.#collecting.trigger();
    });
    node.signals.on("deleted", this.#collecting.trigger);
  }

  /** Waits until the holder of a session has applied a command. */
  async call(sessionId: string, command: Command, context: Context): Promise<Reply> {
    if (this.closed) throw this.closed;
    const { calls } = this.#node;
    if (command.kind === "delete") return this.#inTurn(sessionId, () => eraseSession(this.#node, sessionId));

    const { abortSignal } = context;
    let number: number | undefined;
    let leave: (() => void) | undefined;
    try {
      const reply = await new Promise<Reply | string>((resolve, reject) => {
        leave = () => reject(abortSignal?.reason);
        abortSignal?.addEventListener("abort", leave);
        const call = { context: withoutAbortSignal(context), resolve, reject };
        const deliver = async () => {
          const held = this.#worker?.held(storedName(sessionId));
          const shortcut =
            command.kind === "send" ? await held?.takeShortcut(command, call.context) : undefined;
          if (shortcut?.reply) return resolve(shortcut.reply);
          await this.#post(sessionId, command, shortcut?.attempt, (posted) => {
            number = posted;
            if (leave) calls.set(number, call);
          });
        };
        this.#inTurn(sessionId, deliver).catch((error: unknown) =>
          error instanceof SessionNotFound ? resolve(err(error)) : reject(error),
        );
      });
      return typeof reply === "string" ? decodeReply(reply, sessionId) : reply;
    } finally {
      if (leave) abortSignal?.removeEventListener("abort", leave);
      leave = undefined;
      if (number !== undefined) calls.delete(number);
    }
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

  async #post(
    sessionId: string,
    command: Command,
    attempt: Attempt | undefined,
    onPosted: (number: number) => void,
  ) {
    const { mailbox, signals } = this.#node;
    const session = storedName(sessionId);
    const hint = this.#worker?.held(session) ? undefined : signals.hint("command", session);
    const { number, held } = await mailbox.add(sessionId, command, { hint, attempt });
    onPosted(number);
    // The news of its reply can overtake the news of its number.
    if (number <= this.#lastReplied) this.#collecting.trigger();
    if (this.#worker?.deliver(session) || (held && hint)) return;
    // If this fails, the holder's poll or the sweep finds the command.
    route(this.#node, this.#worker, session).catch(() => {});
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
