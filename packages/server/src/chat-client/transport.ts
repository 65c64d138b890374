import type { ChatTransport, UIMessage, UIMessageChunk } from "ai";
import { type FollowedChat, Follower } from "./follow.ts";
import { Link } from "./link.ts";
import type { KeelsonChatTransportOptions } from "./route.ts";

type Options<Message extends UIMessage, Method extends "sendMessages" | "reconnectToStream"> = Parameters<
  ChatTransport<Message>[Method]
>[0];

/**
 * The AI SDK's transport for Keelson's chat route. It posts only what is new, posts it again if the request is lost,
 * and carries an answer on across cut connections and restarts of the server.
 */
export class KeelsonChatTransport<Message extends UIMessage = UIMessage> implements ChatTransport<Message> {
  readonly resumeStreamIsReplay = true;
  readonly #options: KeelsonChatTransportOptions;
  readonly #links = new Map<string, Link>();

  constructor(options: KeelsonChatTransportOptions = {}) {
    this.#options = options;
  }

  async sendMessages(options: Options<Message, "sendMessages">): Promise<ReadableStream<UIMessageChunk>> {
    return this.#link(options.chatId).send(options);
  }

  reconnectToStream(
    options: Options<Message, "reconnectToStream">,
  ): Promise<ReadableStream<UIMessageChunk> | null> {
    return this.#link(options.chatId).resume(options);
  }

  /**
   * Stops the chat's run, if it has one. The SDK's own `stop` cannot: it also calls that when a component unmounts, and
   * a transport cannot tell the two apart.
   */
  stop(chatId: string): Promise<void> {
    return this.#link(chatId).stop();
  }

  /** Loads a chat's messages and keeps them up to date, whoever changes them. Gives a function that ends this. */
  follow(chat: FollowedChat<Message>): () => void {
    const follower = new Follower(this.#link(chat.id), chat);
    return () => follower.close();
  }

  #link(chatId: string): Link {
    const link = this.#links.get(chatId) ?? new Link(chatId, this.#options);
    this.#links.set(chatId, link);
    return link;
  }
}
