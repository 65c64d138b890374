"use client";
import { type UIMessage, type UseChatHelpers, type UseChatOptions, useChat } from "@ai-sdk/react";
import { useCallback, useEffect, useMemo, useRef, useState } from "react";
import { hasUnsentAnswers } from "../chat/answers.ts";
import { type KeelsonChatTransportOptions, ServerUnreachable } from "./route.ts";
import { KeelsonChatTransport } from "./transport.ts";

/** The options of `useChat` that still apply, and those of the transport. */
export type UseKeelsonChatOptions<Message extends UIMessage = UIMessage> = KeelsonChatTransportOptions &
  Omit<Exclude<UseChatOptions<Message>, { chat: unknown }>, "id" | "transport" | "resume"> & {
    /** The session's id. */
    readonly id: string;
  };

/** What `useChat` returns. */
export type UseKeelsonChatHelpers<Message extends UIMessage = UIMessage> = UseChatHelpers<Message> & {
  /** True until the history has come, or has failed to. */
  readonly isLoading: boolean;
};

/** `useChat` on a Keelson session: it loads the history, follows the session, posts answers, and stops the run. */
export function useKeelsonChat<Message extends UIMessage = UIMessage>(
  options: UseKeelsonChatOptions<Message>,
): UseKeelsonChatHelpers<Message> {
  const {
    id,
    api,
    headers: _headers,
    credentials: _credentials,
    body: _body,
    fetch: _fetch,
    ...rest
  } = options;
  if (typeof id !== "string" || id === "") {
    throw new TypeError(
      "useKeelsonChat needs an id, which names the session. Pass one that outlasts a reload.",
    );
  }
  const latest = useRef(options);
  latest.current = options;
  const { transport, calledIds } = useMemo(() => {
    // Each request reads the options of the newest render, so that a token can be renewed.
    const current = new Proxy(
      {},
      { get: (_, name) => latest.current[name as keyof KeelsonChatTransportOptions] },
    );
    return { id, api, transport: new KeelsonChatTransport<Message>(current), calledIds: new Set<string>() };
  }, [id, api]);

  const chat = useChat<Message>({
    ...rest,
    id,
    transport,
    sendAutomaticallyWhen: rest.sendAutomaticallyWhen ?? hasUnsentAnswers,
    // A call that still waits comes again with each replay.
    onToolCall(call) {
      if (calledIds.has(call.toolCall.toolCallId)) return;
      calledIds.add(call.toolCall.toolCallId);
      return rest.onToolCall?.(call);
    },
  });
  const { setMessages, resumeStream, stop: hangUp, clearError: clearChatError } = chat;

  /** How loading has gone, once it has. */
  const [loaded, setLoaded] = useState<{ readonly by: unknown; readonly error?: Error }>();
  const fail = useCallback(
    (error: Error) => {
      setLoaded({ by: transport, error });
      latest.current.onError?.(error);
    },
    [transport],
  );
  const chatError = useRef(chat.error);
  chatError.current = chat.error;
  useEffect(() => {
    const onLoad = () => {
      setLoaded({ by: transport });
      if (chatError.current instanceof ServerUnreachable) clearChatError();
    };
    return transport.follow({ id, setMessages, resumeStream, onLoad, onError: fail });
  }, [transport, id, setMessages, resumeStream, clearChatError, fail]);

  const [stopError, setStopError] = useState<{ readonly by: unknown; readonly error: Error }>();
  const stop = useCallback(async () => {
    setStopError(undefined);
    const stopped = transport.stop(id).catch((error: Error) => {
      setStopError({ by: transport, error });
      latest.current.onError?.(error);
    });
    await Promise.all([stopped, hangUp()]);
  }, [transport, id, hangUp]);
  const clearError = useCallback(() => {
    setStopError(undefined);
    setLoaded((last) => last && { by: last.by });
    clearChatError();
  }, [clearChatError]);

  const own = [stopError, loaded].find((each) => each?.by === transport && each.error)?.error;
  return {
    ...chat,
    status: own && chat.status === "ready" ? "error" : chat.status,
    error: chat.error ?? own,
    isLoading: loaded?.by !== transport,
    stop,
    clearError,
  };
}
