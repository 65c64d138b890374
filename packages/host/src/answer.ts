import type { OperationResult } from "@keelson/core";
import type { Context } from "@keelson/session";
import type { FollowedSession, View } from "./follow.ts";
import { type ResultReader, readAnswer } from "./host.ts";

/** Waits for the result of the run that took a sent message. */
export function awaitAnswer(
  hosted: FollowedSession,
  sendId: string,
  context: Context,
): Promise<OperationResult> {
  return awaitResult(hosted, (session) => readAnswer(session, sendId), context);
}

/** Waits for `read` to have a result. The session may be closed and opened meanwhile. */
export async function awaitResult(
  hosted: FollowedSession,
  read: ResultReader,
  { abortSignal }: Context,
): Promise<OperationResult> {
  let stop = () => {};
  try {
    return await new Promise((resolve, reject) => {
      const look = async ({ session }: View) => {
        const result = await read(session);
        // Storage may be busy for a while, and the session's other callers need not wait for that.
        if (result) resolve(session.sync().then(() => result));
      };
      const runEnded = () => void hosted.read(look).catch(reject);
      const leave = () => reject(abortSignal?.reason);
      const unfollow = hosted.follow({ look, runEnded, end: reject });
      abortSignal?.addEventListener("abort", leave);
      stop = () => {
        unfollow();
        abortSignal?.removeEventListener("abort", leave);
      };
      if (abortSignal?.aborted) leave();
      else runEnded();
    });
  } finally {
    stop();
  }
}
