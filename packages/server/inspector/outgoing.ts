// A message on its way from the composer to the history. Until it is there it can still be lost to its writer: a reply
// may never come, and a Stop takes it out of the queue. What is known of it is kept beside the draft, so that a reload
// changes nothing. The page learns its fate from snapshots and not from replies, so that a lost one changes nothing either.
import type { Drained, LaneSnapshot, QueuedItem } from "keelson";
import { messageText } from "keelson/core";
import { ApiError } from "../src/client/index.ts";
import { client } from "./api.ts";
import { readDraft, writeDraft } from "./drafts.ts";
import { freshId } from "./format.ts";

/** What the tab remembers of a lane's messages. */
interface Ledger {
  /** The id under which the draft was sent, until a reply says what came of that. */
  sendId?: string;
  /** By entry id, those that come back if they leave the queue unanswered. Each has its text once it was seen there. */
  claims: Record<string, string | null>;
  /** The run that this tab has asked to stop. All that it drains comes back. */
  stoppedRun?: string;
}

const EMPTY_LEDGER = JSON.stringify({ claims: {} });

/** The messages that wait on a lane, in the order of their sending. */
export function inOrder({ steer, followUp, nextRun = [] }: Drained & { nextRun?: readonly QueuedItem[] }) {
  return [...steer, ...followUp, ...nextRun].sort((a, b) => (a.entryId < b.entryId ? -1 : 1));
}

/** One lane's draft, and the messages that may come back to it. It has no state of its own. */
export class Outgoing {
  readonly draftKey: string;
  readonly ledgerKey: string;
  readonly #session: string;
  readonly #lane: string;

  constructor(session: string, lane: string) {
    this.#session = session;
    this.#lane = lane;
    this.draftKey = JSON.stringify(["message", session, lane]);
    this.ledgerKey = JSON.stringify(["outgoing", session, lane]);
  }

  /** Replaces the draft. What is typed into an empty one is another message. */
  type(text: string): void {
    writeDraft(this.draftKey, text);
    if (text === "") this.#forgetSend();
  }

  /** Sends the draft, under one id however often that is tried. Says whether an earlier try had arrived. */
  async send(whenBusy: "followUp" | "steer"): Promise<{ duplicate: boolean }> {
    const text = readDraft(this.draftKey);
    const id = this.#read().sendId ?? freshId();
    this.#update((ledger) => {
      ledger.sendId = id;
    });
    try {
      const receipt = await client.send(this.#session, text, { id, lane: this.#lane, whenBusy });
      this.#update((ledger) => {
        // The message has come back ahead of its receipt, or its writer has given it up.
        if (ledger.sendId !== id) return;
        ledger.sendId = undefined;
        ledger.claims[receipt.entryId] ??= null;
        const typed = readDraft(this.draftKey);
        if (typed.startsWith(text)) writeDraft(this.draftKey, typed.slice(text.length));
      });
      return receipt;
    } catch (cause) {
      if (!(cause instanceof ApiError && cause.name === "SendConflict")) throw cause;
      this.#forgetSend();
      throw new Error(
        "This was not sent, because your earlier try did arrive. Take out what the transcript already has, and send again.",
        { cause },
      );
    }
  }

  /** Stops the lane's work. The claims are for a page that next looks when another run has ended since. */
  stop({ operation, queues: { steer, followUp } }: LaneSnapshot): Promise<unknown> {
    this.#update((ledger) => {
      ledger.stoppedRun = operation?.id;
      for (const { entryId, message, actor } of [...steer, ...followUp])
        if (actor === operation?.actor && !("subagent" in message))
          ledger.claims[entryId] = messageText(message);
    });
    return client.abort(this.#session, { lane: this.#lane, operationId: operation?.id });
  }

  /** Takes one message out of the queue. */
  async takeBack({ entryId, message }: QueuedItem): Promise<void> {
    this.#update(({ claims }) => {
      claims[entryId] = messageText(message);
    });
    const found = await client.cancelQueued(this.#session, entryId, { lane: this.#lane });
    if (found === "already_consumed") throw new Error("It is too late. The agent has that message.");
  }

  /** Puts into the draft, once, each message that will get no answer. Gives how many there were. */
  async recover({ queues, operation, lastResult, transcript }: LaneSnapshot): Promise<number> {
    const queued = new Map(inOrder(queues).map(({ entryId, message }) => [entryId, message]));
    const back: string[] = [];
    const missing = this.#update((ledger) => {
      const { claims } = ledger;
      for (const [runId, drained] of [
        [lastResult?.runId, lastResult?.drained],
        [operation?.id, operation?.drained],
      ] as const) {
        if (!drained) continue;
        for (const { entryId, message } of inOrder(drained)) {
          if (runId === ledger.stoppedRun || entryId in claims) back.push(messageText(message));
          delete claims[entryId];
        }
      }
      if (operation?.id !== ledger.stoppedRun || operation?.drained) ledger.stoppedRun = undefined;
      for (const { id } of transcript) delete claims[id];
      for (const [entryId, message] of queued) if (entryId in claims) claims[entryId] = messageText(message);
      return Object.entries(claims).filter(([entryId]) => !queued.has(entryId));
    });
    const count = this.#restore(back);

    const found = await Promise.all(missing.map(([entryId]) => this.#isInHistory(entryId)));
    const lost = this.#update(({ claims }) =>
      missing.flatMap(([entryId, text], index) => {
        // One that had not been seen in the queue may just have been ahead of the snapshot.
        const isLost = found[index] === false && text !== null && entryId in claims;
        if (isLost || found[index]) delete claims[entryId];
        return isLost ? text : [];
      }),
    );
    return count + this.#restore(lost);
  }

  /** Undefined if the server does not say. The next snapshot asks again. */
  #isInHistory(entryId: string): Promise<boolean | undefined> {
    return client.entry(this.#session, entryId).then(
      () => true,
      (error) => (error instanceof ApiError && error.name === "EntryNotFound" ? false : undefined),
    );
  }

  #restore(texts: readonly string[]): number {
    const written = texts.filter((text) => text !== "");
    if (written.length === 0) return 0;
    const typed = readDraft(this.draftKey);
    // A draft whose receipt was lost may be one of them, and its id is then used up.
    const isAmongThem = written.includes(typed) && this.#read().sendId !== undefined;
    if (isAmongThem) this.#forgetSend();
    writeDraft(this.draftKey, [...written, ...(isAmongThem || typed === "" ? [] : [typed])].join("\n\n"));
    return written.length;
  }

  #forgetSend(): void {
    this.#update((ledger) => {
      ledger.sendId = undefined;
    });
  }

  #read(): Ledger {
    return JSON.parse(readDraft(this.ledgerKey) || EMPTY_LEDGER);
  }

  #update<T>(change: (ledger: Ledger) => T): T {
    const ledger = this.#read();
    const before = JSON.stringify(ledger);
    const result = change(ledger);
    const after = JSON.stringify(ledger);
    if (after !== before) writeDraft(this.ledgerKey, after === EMPTY_LEDGER ? "" : after);
    return result;
  }
}
