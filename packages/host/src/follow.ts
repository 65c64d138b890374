import type { MissingIdentityInfo } from "@keelson/core";
import type { AgentHarness } from "@keelson/runtime";
import type { Session } from "@keelson/session";

/** A session as it can be read now: through its harness if it is open here, else through a read-only view. */
export interface View {
  readonly session: Session;
  readonly harness?: AgentHarness;
  /** What its lanes lacked when it was last driven. Without a harness, nothing else can tell. */
  readonly missing?: readonly MissingIdentityInfo[];
}

/** Waits on a session without keeping it open. */
export interface Follower {
  /** The session was opened here, or changed elsewhere. The view lasts until the promise settles. */
  look(view: View): Promise<void>;
  /** A run has ended here. */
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
