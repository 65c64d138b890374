import { type MissingIdentityInfo, type OperationResult, readSetAside } from "@keelson/core/internal";
import { type AgentHarness, answerReader } from "@keelson/runtime";
import type { Context, Session, SessionReader } from "@keelson/session";
import { SessionSetAside } from "./exits/set-aside.ts";

/** A session as it can be read now: through its harness if it is open here, else through a read-only view. */
export interface View {
  readonly session: Session;
  readonly harness?: AgentHarness;
  /** What its lanes lacked when it was last driven. Without a harness, nothing else can tell. */
  readonly missing?: readonly MissingIdentityInfo[] | undefined;
}

/** Waits on a session without keeping it open. */
export interface Follower {
  /** The session was opened here, or changed elsewhere. The view lasts until the promise settles. */
  look(view: View): Promise<void>;
  /** It hears the process that runs the session, and so needs no view of the store. */
  readonly isMirrored?: boolean;
  /** An operation has ended. Only those who wait for a result have it. */
  runEnded?(): void;
  /** The session was closed here. */
  released?(): void;
  end(reason: Error): void;
}

/** What a watch or a wait for an answer needs of a session, wherever that session runs. */
export interface FollowedSession {
  readonly id: string;
  /** Runs `job` on the session as it stands. No follower is shown another view meanwhile. */
  read<T>(job: (view: View) => Promise<T>): Promise<T>;
  /** Adds a follower. Returns a function that removes it. */
  follow(follower: Follower): () => void;
}

/** Reads the result that someone waits for, if there is one yet. */
export type ResultReader = (session: SessionReader) => Promise<OperationResult | undefined>;

/** Waits for the result of the run that took a sent message. */
export function awaitAnswer(
  followed: FollowedSession,
  sendId: string,
  context: Context,
): Promise<OperationResult> {
  return awaitResult(followed, answerReader(sendId), context);
}

/**
 * Waits for `read` to have a result. The session may be closed and opened meanwhile.
 * @throws SessionSetAside, since no result comes until somebody releases the session.
 */
export async function awaitResult(
  followed: FollowedSession,
  read: ResultReader,
  { abortSignal }: Context,
): Promise<OperationResult> {
  let stop = () => {};
  try {
    return await new Promise((resolve, reject) => {
      const look = async ({ session, harness }: View) => {
        const result = await read(session);
        // Storage may be busy for a while, and the session's other callers need not wait for that.
        const synced = result && session.sync().then(() => result);
        if (synced) resolve(synced);
        // If the wait had ended already, nobody else would hear of a failure.
        synced?.catch(() => {});
        const aside = !result && !harness && (await readSetAside(session));
        if (aside) reject(new SessionSetAside(session.id, aside));
      };
      let queued = false;
      const lookNow = (view: View) => {
        queued = false;
        return look(view);
      };
      const runEnded = () => {
        // A look that has not started will see this end too.
        if (queued) return;
        queued = true;
        followed.read(lookNow).catch(reject);
      };
      const leave = () => reject(abortSignal?.reason);
      const unfollow = followed.follow({ look, runEnded, end: reject });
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
