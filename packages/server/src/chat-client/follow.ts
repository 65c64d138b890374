// A stream carries one answer, and ends when the run does or stands still. Between streams a follower holds one request
// open, which the server answers when the chat has changed. It then loads the messages, and resumes the answer if that
// has moved. The server's version is taken before the messages are read, so a change is never missed.
import type { UIMessage } from "ai";
import type { ChatStanding } from "../chat/protocol.ts";
import { isRefusal } from "../client/events.ts";
import type { Link, LinkListener } from "./link.ts";
import { isQueued, isUnsent, withMark } from "./marks.ts";
import { Patience, ServerUnreachable } from "./patience.ts";
import { answerToResume, asUnsent, merge, withoutAnswers } from "./reconcile.ts";
import { readData } from "./route.ts";

const { document: page } = globalThis as { document?: EventTarget & { visibilityState: string } };

/** The chat that a follower keeps up to date. What `useChat` returns has the first three. */
export interface FollowedChat<Message extends UIMessage = UIMessage> {
  readonly id: string;
  /** It must call `change` at once. */
  setMessages(change: (messages: Message[]) => Message[]): void;
  resumeStream(): Promise<void>;
  /** Called each time that the messages have been loaded. `movedOn` says that the chat went on without the page. */
  onLoad?(movedOn: boolean): void;
  /** Called when they cannot be: the server has refused, or has been out of reach for a minute. */
  onError?(error: Error): void;
  /** Called when the page sends or stops something. */
  onRequest?(): void;
}

/** Keeps a page's chat up to date with the server's. */
export class Follower<Message extends UIMessage> implements LinkListener {
  readonly #link: Link;
  readonly #chat: FollowedChat<Message>;
  /** Fires when what is being fetched is no longer wanted. */
  #round = new AbortController();
  #closed = false;
  /** The version that the page shows. There is none once it has made a request of its own. */
  #version: string | undefined;
  /** The history as it was last loaded. */
  #stored: Message[] | undefined;
  /** The ids in each post since then. The server keeps them as one message, under the last. */
  #posts: string[][] = [];
  /** Whether the page has made a request since then, or resumed an answer. */
  #hasStreamed = false;
  #resuming = false;

  constructor(link: Link, chat: FollowedChat<Message>) {
    this.#link = link;
    this.#chat = chat;
    link.listener = this;
    page?.addEventListener("visibilitychange", this.#interrupt);
    void this.#run();
  }

  close(): void {
    this.#closed = true;
    if (this.#link.listener === this) this.#link.listener = undefined;
    page?.removeEventListener("visibilitychange", this.#interrupt);
    this.#interrupt();
  }

  began(): void {
    this.#hasStreamed = true;
    if (this.#resuming) return;
    this.#version = undefined;
    this.#interrupt();
    this.#chat.onRequest?.();
  }

  queued(messageId: string): void {
    this.#change([messageId], (message) => withMark(message, "queued"));
  }

  delivered(messages: readonly UIMessage[]): void {
    const last = messages.at(-1);
    if (last?.role !== "user") return;
    // The server passes over an edit that never arrived, since it knows the id.
    const isTaken = (each: UIMessage) => isUnsent(each) && !this.#stored?.some(({ id }) => id === each.id);
    const ids = messages.filter((each) => each === last || isTaken(each)).map(({ id }) => id);
    this.#posts.push(ids);
    this.#change(ids, (message) => (isUnsent(message) ? withMark(message) : message));
  }

  failed(...[{ id, role }, { trigger, messageId }, error]: Parameters<LinkListener["failed"]>): void {
    if (trigger !== "submit-message") return;
    // A refused edit can go only as a new message. One that was lost can still be tried again.
    const isEdit = messageId !== undefined && isRefusal(error);
    this.#change(
      [id],
      role === "assistant" ? withoutAnswers : isEdit ? asUnsent : (sent) => withMark(sent, "unsent"),
    );
  }

  readonly #interrupt = () => this.#round.abort();

  async #run(): Promise<void> {
    const patience = new Patience();
    for (let told = false; !this.#closed; ) {
      if (this.#link.isBusy) {
        await this.#link.idle();
        continue;
      }
      this.#round = new AbortController();
      const { signal } = this.#round;
      const interrupted = new Promise((resolve) => signal.addEventListener("abort", resolve));
      try {
        // A browser allows six connections to a host over HTTP/1.1, and hidden tabs should not use them up.
        if (this.#stored && page?.visibilityState === "hidden") await interrupted;
        else await this.#catchUp(patience, signal);
        told = false;
      } catch (error) {
        if (signal.aborted) continue;
        if (!told) this.#chat.onError?.(error as Error);
        told = true;
        this.#version = undefined;
        // A refusal stands until something happens on the page, such as a message after a new sign-in.
        if (!(error instanceof ServerUnreachable)) await interrupted;
      }
    }
  }

  async #catchUp(patience: Patience, signal: AbortSignal): Promise<void> {
    const standing = await this.#nextStanding(patience, signal);
    if (!standing) return patience.pause();
    if (standing.version === this.#version) return;
    const stored = await patience.retry(() => this.#load(signal), signal);
    signal.throwIfAborted();
    const isStored = (id: string | undefined) => stored.some((message) => message.id === id);
    const lostIds = new Set(this.#posts.splice(0).flatMap((ids) => (isStored(ids.at(-1)) ? [] : ids)));
    let resumeId: string | undefined;
    this.#chat.setMessages((shown) => {
      resumeId = answerToResume(shown, stored, standing);
      return merge(shown, stored, standing.answer?.id ?? resumeId, lostIds);
    });
    this.#version = standing.version;
    const movedOn =
      !this.#hasStreamed && JSON.stringify(stored.at(-1)) !== JSON.stringify(this.#stored?.at(-1));
    this.#stored = stored;
    this.#hasStreamed = false;
    this.#chat.onLoad?.(movedOn);
    if (!resumeId) return;
    this.#link.nextAnswerId = resumeId;
    // The SDK calls the transport before it first waits.
    this.#resuming = true;
    const resumed = this.#chat.resumeStream();
    this.#resuming = false;
    await resumed;
  }

  /** Gives nothing if the connection ends first. */
  async #nextStanding(patience: Patience, signal: AbortSignal): Promise<ChatStanding | undefined> {
    const ask = () => this.#link.call("changes", { query: { after: this.#version }, signal });
    for await (const data of readData(await patience.retry(ask, signal), signal)) return JSON.parse(data);
    return undefined;
  }

  /** Fetches the history from the user's last message on, so that a turn costs no more in a long chat. */
  async #load(signal: AbortSignal): Promise<Message[]> {
    const known = this.#stored ?? [];
    const index = known.findLastIndex((message) => message.role === "user" && !isQueued(message));
    const from = known[index]?.id;
    const response = await this.#link.call("messages", { query: { from }, signal });
    const messages = (await response.json()) as Message[];
    return from !== undefined && messages[0]?.id === from
      ? [...known.slice(0, index), ...messages]
      : messages;
  }

  #change(ids: readonly string[], change: (message: Message) => Message): void {
    this.#chat.setMessages((all) => all.map((each) => (ids.includes(each.id) ? change(each) : each)));
  }
}
