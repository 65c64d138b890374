"use client";
import { type UIMessage, type UseChatHelpers, type UseChatOptions, useChat } from "@ai-sdk/react";
import { useCallback, useEffect, useMemo, useRef, useState } from "react";
import { hasUnsentAnswers } from "../chat/answers.ts";
import { isRefusal } from "../client/events.ts";
import { ServerUnreachable } from "./patience.ts";
import type { KeelsonChatTransportOptions } from "./route.ts";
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

/** An error that the SDK does not hold. It belongs to one transport, and so goes when the page shows another chat. */
interface Problem {
  readonly of: unknown;
  readonly error: Error;
  readonly inLoading?: true;
}

/** `useChat` on a Keelson session: it loads the history, follows the session, posts answers, and stops the run. */
export function useKeelsonChat<Message extends UIMessage = UIMessage>(
  options: UseKeelsonChatOptions<Message>,
): UseKeelsonChatHelpers<Message> {
  const { id, api, headers, credentials, body, fetch, ...rest } = options;
  if (typeof id !== "string" || id === "") {
    throw new TypeError(
      "useKeelsonChat needs an id, which names the session. Pass one that outlasts a reload.",
    );
  }
  const latest = useRef(options);
  latest.current = options;
  const { transport, settings, calledIds } = useMemo(() => {
    const settings: KeelsonChatTransportOptions = { api };
    return {
      id,
      settings,
      transport: new KeelsonChatTransport<Message>(settings),
      calledIds: new Set<string>(),
    };
  }, [id, api]);
  // Each request reads those of its chat's newest render, so that a token can be renewed. A message that is still on
  // its way when the page shows another chat keeps its own.
  Object.assign(settings, { headers, credentials, body, fetch });

  const [loadedBy, setLoadedBy] = useState<unknown>();
  const [problem, setProblem] = useState<Problem>();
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
    onError(error) {
      // The SDK forgets an error when an answer is resumed, which may follow a refusal at once.
      if (isRefusal(error)) setProblem({ of: transport, error });
      rest.onError?.(error);
    },
  });
  const { setMessages, resumeStream, stop: hangUp, clearError: clearChatError } = chat;
  const chatError = useRef(chat.error);
  chatError.current = chat.error;

  useEffect(() => {
    return transport.follow({
      id,
      setMessages,
      resumeStream,
      onLoad(movedOn) {
        setLoadedBy(transport);
        setProblem((last) => (last?.inLoading ? undefined : last));
        if (movedOn || chatError.current instanceof ServerUnreachable) clearChatError();
      },
      onError(error) {
        setLoadedBy(transport);
        setProblem({ of: transport, error, inLoading: true });
        latest.current.onError?.(error);
      },
      onRequest: () => setProblem((last) => (last?.inLoading ? last : undefined)),
    });
  }, [transport, id, setMessages, resumeStream, clearChatError]);

  const stop = useCallback(async () => {
    const stopped = transport.stop(id).catch((error: Error) => {
      setProblem({ of: transport, error });
      latest.current.onError?.(error);
    });
    await Promise.all([stopped, hangUp()]);
  }, [transport, id, hangUp]);
  const clearError = useCallback(() => {
    setProblem(undefined);
    clearChatError();
  }, [clearChatError]);

  const error = chat.error ?? (problem?.of === transport ? problem.error : undefined);
  const status = error && chat.status === "ready" ? "error" : chat.status;
  return { ...chat, status, error, isLoading: loadedBy !== transport, stop, clearError };
}
