import { setTimeout as sleep } from "node:timers/promises";
import type { Repo } from "keelson";
import type { FollowedSession, Follower } from "keelson/hosting";
import { viewSession } from "keelson/read";

const POLL_MS = 200;
/** A session that is slow to read is read less often, so that following it takes a fifth of the time at most. */
const REST_FACTOR = 4;

/** For one watch of a session that another process may be writing: reads it again whenever it has grown. */
export function followStore(repo: Repo, id: string): FollowedSession {
  let seenSeq: number | undefined;
  const read: FollowedSession["read"] = (job) =>
    viewSession(repo, id, (session) => {
      seenSeq ??= session.lastSeq;
      return job({ session });
    });

  async function poll(follower: Follower, signal: AbortSignal): Promise<never> {
    for (let tookMs = 0; ; ) {
      await sleep(Math.max(POLL_MS, tookMs * REST_FACTOR), undefined, { signal });
      const startedAt = performance.now();
      await read(async (view) => {
        if (view.session.lastSeq === seenSeq) return;
        seenSeq = view.session.lastSeq;
        await follower.look(view);
      });
      tookMs = performance.now() - startedAt;
    }
  }

  return {
    id,
    read,
    follow(follower) {
      const stop = new AbortController();
      poll(follower, stop.signal).catch((error: Error) => follower.end(error));
      return () => stop.abort();
    },
  };
}
