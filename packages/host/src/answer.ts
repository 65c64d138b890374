import { addresses, type OperationResult, readResult } from "@keelson/core";
import { SendCancelled } from "@keelson/runtime";
import type { Context, SessionReader } from "@keelson/session";
import type { FollowedSession, View } from "./follow.ts";

/**
 * The result of the run that took a sent message, once that run has ended.
 * @throws SendCancelled if the message was taken back.
 */
export async function readAnswer(
  session: SessionReader,
  sendId: string,
): Promise<OperationResult | undefined> {
  const record = await session.getValue(addresses.send(sendId));
  if (record?.cancelled) throw new SendCancelled(sendId);
  return record?.runId === undefined ? undefined : readResult(session, record.runId);
}

/** Waits for `readAnswer` to have one. The session may be closed and opened meanwhile. */
export async function awaitAnswer(
  hosted: FollowedSession,
  sendId: string,
  { abortSignal }: Context,
): Promise<OperationResult> {
  let stop = () => {};
  try {
    return await new Promise((resolve, reject) => {
      const look = async ({ session }: View) => {
        const result = await readAnswer(session, sendId);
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
