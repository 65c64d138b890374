import { setTimeout as sleep } from "node:timers/promises";
import {
  BACKGROUND_CONTEXT,
  type HostWatch,
  LaneNotFound,
  type LaneSnapshot,
  MAIN_LANE,
  readSnapshots,
} from "keelson";
import { emptyLane, laneSnapshot } from "keelson/core";
import type { Backend } from "../backend.ts";

const POLL_MS = 200;
/** A session that is slow to read is read less often, so that following it takes a fifth of the time at most. */
const REST_FACTOR = 4;

/** A session that no harness has opened yet has no stored lane. */
const UNUSED_MAIN = laneSnapshot(
  { state: emptyLane(MAIN_LANE), transcript: [], frames: [], toolUpdates: new Map() },
  { model: { provider: "", modelId: "" }, thinkingLevel: "off", activeToolNames: [] },
  null,
);

/** Follows a lane that another process may be writing, by reading it again whenever the session has grown. */
export async function followStore(backend: Backend, sessionId: string, lane: string): Promise<HostWatch> {
  let seenSeq = -1;
  const readIfChanged = () =>
    backend.read(sessionId, BACKGROUND_CONTEXT, async (session) => {
      if (session.lastSeq === seenSeq) return undefined;
      seenSeq = session.lastSeq;
      const snapshots = await readSnapshots(session, { now: Date.now() });
      const snapshot = snapshots.find((candidate) => candidate.lane === lane);
      if (!snapshot && lane !== MAIN_LANE) throw new LaneNotFound(sessionId, lane);
      return snapshot ?? UNUSED_MAIN;
    });

  const snapshot = (await readIfChanged()) as LaneSnapshot;
  const stop = new AbortController();
  const poll: (...args: Parameters<HostWatch["start"]>) => Promise<void> = async (listener) => {
    for (let tookMs = 0; ; ) {
      await sleep(Math.max(POLL_MS, tookMs * REST_FACTOR), undefined, { signal: stop.signal });
      const startedAt = performance.now();
      const next = await readIfChanged();
      tookMs = performance.now() - startedAt;
      if (next) listener({ type: "resync", snapshot: next }, BACKGROUND_CONTEXT);
    }
  };
  let end: (reason: Error | undefined) => void;
  return {
    snapshot,
    ended: new Promise((resolve) => {
      end = resolve;
    }),
    start: (listener) => void poll(listener).catch(end),
    unsubscribe() {
      end(undefined);
      stop.abort();
    },
  };
}
