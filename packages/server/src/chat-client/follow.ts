// A stream carries one answer, and ends when the run does or stands still. Between streams a follower holds one request
// open, which the server answers when the chat has changed. It then loads the messages, and resumes the answer if that
// has moved. The server's version is taken before the messages are read, so a change is never missed.
import type { UIMessage } from "ai";
import { isUnsentAnswer } from "../chat/answers.ts";
import type { ChatStanding } from "../chat/protocol.ts";
import { backOff, isRefusal, readEvents } from "../client/events.ts";
import { type Link, type LinkListener, randomId } from "./link.ts";
import { isQueued, isToolPart, isUnsent, waitsOf, withMark } from "./marks.ts";
import { Patience, ServerUnreachable } from "./route.ts";

/** The chat that a follower keeps up to date. What `useChat` returns has the first three. */
export interface FollowedChat<Message extends UIMessage = UIMessage> {
  readonly id: string;
  /** It must call `change` at once. */
  setMessages(change: (messages: Message[]) => Message[]): void;
  resumeStream(): Promise<void>;
  /** Called each time that the messages have been loaded. */
  onLoad?(): void;
  /** Called when they cannot be: the server has refused, or has been out of reach for a minute. */
  onError?(error: Error): void;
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
  #loaded = false;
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
    if (!this.#resuming) this.#version = undefined;
    this.#interrupt();
  }

  queued(messageId: string): void {
    this.#change([messageId], (message) => withMark(message, "queued"));
  }

  delivered(messages: readonly UIMessage[]): void {
    const ids = messages.filter(isUnsent).map(({ id }) => id);
    // They went as part of the message after them, which is how the history has them.
    if (ids.length > 0) this.#change(ids, (message) => ({ ...message, parts: unmarked(message) }));
  }

  failed(...[message, { trigger, messageId }, error]: Parameters<LinkListener["failed"]>): void {
    if (message.role === "assistant") this.#change([message.id], withoutAnswers);
    else if (trigger === "submit-message") {
      // The history will bring back what a refused edit was to replace, under the same id.
      const isRefusedEdit = messageId !== undefined && isRefusal(error);
      this.#change([message.id], (sent) => (isRefusedEdit ? asNew(sent) : withMark(sent, "unsent")));
    }
  }

  readonly #interrupt = () => this.#round.abort();

  async #run(): Promise<void> {
    const patience = new Patience();
    for (let told = false; !this.#closed; ) {
      await this.#link.idle();
      if (this.#closed) return;
      if (this.#link.isBusy) continue;
      this.#round = new AbortController();
      const { signal } = this.#round;
      try {
        // A browser allows six connections to a host over HTTP/1.1, and hidden tabs should not use them up.
        if (this.#loaded && page?.visibilityState === "hidden") await fired(signal);
        else await patience.retry(() => this.#catchUp(signal), signal);
        patience.succeeded();
        told = false;
      } catch (error) {
        if (signal.aborted) continue;
        if (!told) this.#chat.onError?.(error as Error);
        told = true;
        this.#version = undefined;
        // A refusal stands until something happens on the page, such as a new sign-in and a message.
        await (error instanceof ServerUnreachable ? backOff(Number.POSITIVE_INFINITY) : fired(signal));
      }
    }
  }

  async #catchUp(signal: AbortSignal): Promise<void> {
    const standing = await this.#nextStanding(signal);
    if (standing.version === this.#version) return;
    const response = await this.#link.call("messages", { signal });
    const stored = (await response.json()) as Message[];
    signal.throwIfAborted();
    let resumeId: string | undefined;
    this.#chat.setMessages((shown) => {
      resumeId = answerToResume(shown, stored, standing);
      return merge(shown, stored, standing.answer?.id ?? resumeId);
    });
    this.#version = standing.version;
    this.#loaded = true;
    this.#chat.onLoad?.();
    if (!resumeId) return;
    this.#link.nextAnswerId = resumeId;
    // The SDK calls the transport before it first waits.
    this.#resuming = true;
    const resumed = this.#chat.resumeStream();
    this.#resuming = false;
    await resumed;
  }

  async #nextStanding(signal: AbortSignal): Promise<ChatStanding> {
    const response = await this.#link.call("changes", { query: { after: this.#version }, signal });
    for await (const { data } of readEvents(response, signal)) return JSON.parse(data);
    throw new Error("The server hung up.");
  }

  #change(ids: readonly string[], change: (message: Message) => Message): void {
    this.#chat.setMessages((all) => all.map((each) => (ids.includes(each.id) ? change(each) : each)));
  }
}

/** The answer that has moved on from what the page shows, if any. */
function answerToResume(shown: readonly UIMessage[], stored: readonly UIMessage[], { answer }: ChatStanding) {
  const last = shown.findLast(({ role }) => role === "assistant");
  const waits = last ? waitsOf(last) : [];
  if (answer) {
    const isShown = last?.id === answer.id && JSON.stringify(waits) === JSON.stringify(answer.waits);
    return isShown || answer.stopping ? undefined : answer.id;
  }
  // It went on and ended in one breath. Only a replay says how it ended, and lets the SDK call `onFinish` or `onError`.
  const isNewest = stored.findLast(({ role }) => role === "assistant")?.id === last?.id;
  return waits.length > 0 && isNewest ? last?.id : undefined;
}

/** The stored messages, with what only the page has: the open answer as it was streamed, and unsent messages. */
function merge<Message extends UIMessage>(shown: Message[], stored: Message[], openId: string | undefined) {
  const storedIds = new Set(stored.map(({ id }) => id));
  const open = shown.find(({ id }) => id === openId) ?? stored.find(({ id }) => id === openId);
  const unsent = shown.flatMap((message) => {
    if (storedIds.has(message.id)) return [];
    return isQueued(message) ? asNew(message) : isUnsent(message) ? message : [];
  });
  // An answer that has no part yet holds its place, or the SDK would put it below the queued messages.
  const placeholder = { id: openId, role: "assistant", parts: [] } as unknown as Message;
  const after = [...stored.filter(isQueued), ...unsent];
  return [
    ...stored.filter((message) => message.id !== openId && !isQueued(message)),
    ...(open ? [open] : openId && after.length > 0 ? [placeholder] : []),
    ...after,
  ];
}

/** An unsent copy of a message whose id the server has used up. */
function asNew<Message extends UIMessage>(message: Message): Message {
  return withMark({ ...message, id: randomId() }, "unsent");
}

/** The message as it was before the page's answers, so that they can be given again. */
function withoutAnswers<Message extends UIMessage>(message: Message): Message {
  const parts = message.parts.map((part) => {
    if (!isToolPart(part) || !isUnsentAnswer(part)) return part;
    return part.state === "approval-responded"
      ? { ...part, state: "approval-requested", approval: { id: part.approval.id } }
      : { ...part, state: "input-available", output: undefined, errorText: undefined };
  });
  return { ...message, parts };
}

function unmarked({ parts }: UIMessage) {
  return parts.map((part) => ({ ...part, providerMetadata: undefined }));
}

function fired(signal: AbortSignal): Promise<unknown> {
  return new Promise((resolve) => signal.addEventListener("abort", resolve));
}

const { document: page } = globalThis as { document?: EventTarget & { visibilityState: string } };
