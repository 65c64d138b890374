import type { ChatTransport, UIMessage, UIMessageChunk } from "ai";
import { FOLLOWS_HEADER } from "../chat/protocol.ts";
import { isRefusal } from "../client/events.ts";
import { Patience } from "./patience.ts";
import { lightened, randomId, toPost } from "./post.ts";
import { callRoute, type KeelsonChatTransportOptions, type RouteRequest, readData } from "./route.ts";
import { Seam } from "./seam.ts";

type Send = Parameters<ChatTransport<UIMessage>["sendMessages"]>[0];
type Resume = Parameters<ChatTransport<UIMessage>["reconnectToStream"]>[0];

/** Hears what a link does for its chat. */
export interface LinkListener {
  /** The page has begun a request. */
  began(): void;
  /** A message is stored, and waits behind the open run. */
  queued(messageId: string): void;
  /** A message, or the answers in one, did not get through. */
  failed(message: UIMessage, send: Send, error: unknown): void;
  /** The server has the last of these messages, and any unsent ones before it as part of that one. */
  delivered(messages: readonly UIMessage[]): void;
}

/** One chat's requests. */
export class Link {
  listener: LinkListener | undefined;
  /** The answer that the next resume replays, in place of the open one. */
  nextAnswerId: string | undefined;
  readonly #chatId: string;
  readonly #options: KeelsonChatTransportOptions;
  readonly #underWay = new Set<Promise<void>>();
  /** Posts take turns, so that messages arrive in order, and a stop neither overtakes one nor hits a later one. */
  #lastPost: Promise<unknown> = Promise.resolve();

  constructor(chatId: string, options: KeelsonChatTransportOptions) {
    this.#chatId = chatId;
    this.#options = options;
  }

  get isBusy(): boolean {
    return this.#underWay.size > 0;
  }

  /** Settles once no request is under way. */
  async idle(): Promise<void> {
    while (this.isBusy) await Promise.all(this.#underWay);
  }

  /** Calls one of this chat's own routes. */
  call(name: string, request: Omit<RouteRequest, "path">): Promise<Response> {
    return this.#call({ ...request, path: `/${encodeURIComponent(this.#chatId)}/${name}` });
  }

  send(send: Send): ReadableStream<UIMessageChunk> {
    const { trigger, headers, abortSignal: signal } = send;
    const { message, messages, messageId } = toPost(send);
    const body = { ...send.body, id: this.#chatId, messages, trigger, messageId, requestId: randomId() };
    // It has no signal: a message that is on its way should arrive, though the page has moved on.
    const post = () =>
      this.#call({ path: "", headers, body }).catch((error: unknown) => {
        const fewer = isRefusal(error) && error.status === 413 && lightened(messages);
        if (!fewer) throw error;
        return this.#call({ path: "", headers, body: { ...body, messages: fewer } });
      });
    const earlier = [...this.#underWay];
    const end = this.#begin();
    const connected = this.#inTurn(() => new Patience().retry(post, signal));
    connected.then(
      () => this.listener?.delivered(messages),
      (error: unknown) => this.listener?.failed(message, send, error),
    );
    const seam = new Seam(message.role === "assistant" ? message : undefined);
    const reconnect = () => (seam.answerId ? this.#replay(seam, undefined, send) : post());
    const read = (response: Response) =>
      this.#read(response, reconnect, seam, signal, () => this.listener?.queued(message.id));
    async function* chunks() {
      const response = await connected;
      if (message.role === "assistant" && send.messageId !== undefined && message.id !== send.messageId) {
        // The SDK would add the stream to the wrong message. After an abort it posts no more, and the follower goes on.
        await response.body?.cancel();
        throw new DOMException("The answers were posted.", "AbortError");
      }
      yield* read(response);
      // The SDK calls the chat ready when any of its streams ends.
      if (!seam.answerId) await Promise.all(earlier);
    }
    // If the page hangs up first, nobody reads the answer.
    const hangUp = () => connected.then(({ body }) => (body?.locked ? undefined : body?.cancel()));
    return toStream(chunks(), signal, () => void hangUp().then(end, end));
  }

  async resume(resume: Resume): Promise<ReadableStream<UIMessageChunk> | null> {
    const { abortSignal: signal } = resume;
    const answerId = this.nextAnswerId;
    this.nextAnswerId = undefined;
    const end = this.#begin();
    const seam = new Seam();
    const connect = () => this.#replay(seam, answerId, resume);
    let stream: ReadableStream<UIMessageChunk> | null = null;
    try {
      const response = await new Patience().retry(connect, signal);
      if (response.status !== 204)
        stream = toStream(this.#read(response, connect, seam, signal), signal, end);
      return stream;
    } finally {
      if (!stream) end();
    }
  }

  async stop(): Promise<void> {
    const end = this.#begin();
    await this.#inTurn(() => new Patience().retry(() => this.call("stop", { body: {} }))).finally(end);
  }

  /** An answer's chunks, over as many connections as it takes. */
  async *#read(
    first: Response,
    reconnect: () => Promise<Response>,
    seam: Seam,
    signal: AbortSignal | undefined,
    onQueued?: () => void,
  ): AsyncGenerator<UIMessageChunk> {
    const patience = new Patience();
    for (let response: Response | undefined = first; ; response = undefined) {
      response ??= await patience.retry(reconnect, signal);
      // The answer has left the history: its message was edited elsewhere.
      if (response.status === 204) return yield* seam.pass({ type: "abort" });
      for await (const data of readData(response, signal)) {
        if (data === "[DONE]") return;
        const chunk: UIMessageChunk = JSON.parse(data);
        if (chunk.type === "data-interrupted") break;
        if (chunk.type === "data-queued") onQueued?.();
        yield* seam.pass(chunk);
      }
      await patience.pause();
      signal?.throwIfAborted();
    }
  }

  #replay(seam: Seam, answerId: string | undefined, { headers, abortSignal }: Resume) {
    seam.rewind();
    return this.call("stream", {
      query: { answer: seam.answerId ?? answerId },
      headers,
      signal: abortSignal,
    });
  }

  #call(request: RouteRequest): Promise<Response> {
    const headers = new Headers(request.headers);
    if (this.listener) headers.set(FOLLOWS_HEADER, "1");
    return callRoute(this.#options, { ...request, headers });
  }

  #inTurn<T>(post: () => Promise<T>): Promise<T> {
    const done = this.#lastPost.then(post);
    this.#lastPost = done.catch(() => {});
    return done;
  }

  /** Counts a request as under way, until the function that it gives is called. */
  #begin(): () => void {
    let end = () => {};
    const ended = new Promise<void>((resolve) => {
      end = () => {
        this.#underWay.delete(ended);
        resolve();
      };
    });
    this.#underWay.add(ended);
    this.listener?.began();
    return end;
  }
}

function toStream<T>(source: AsyncGenerator<T>, signal: AbortSignal | undefined, onEnd: () => void) {
  // The SDK lets go of a stream at an error chunk, and may do so without cancelling it when it is stopped.
  signal?.addEventListener("abort", onEnd);
  return new ReadableStream<T>({
    async pull(controller) {
      try {
        const { done, value } = await source.next();
        if (!done) return controller.enqueue(value);
        controller.close();
      } catch (error) {
        controller.error(error);
      }
      onEnd();
    },
    cancel() {
      onEnd();
      source.return(undefined).catch(() => {});
    },
  });
}
