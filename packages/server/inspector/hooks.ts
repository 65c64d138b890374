import type { Context, LaneSnapshot } from "keelson";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { ApiError } from "../src/client/index.ts";
import { client } from "./api.ts";
import { explain, isOutage, showRefusal, whenOver } from "./refusals.tsx";

/** How many entries are fetched and shown at a time. */
export const PAGE_ENTRIES = 120;
const RETRY_MS = 1500;
/** A refusal that has been on show for this long has been read. */
const READING_MS = 8000;

const contextOf = ({ signal }: AbortController): Context => ({
  abortSignal: signal,
  telemetryContext: undefined,
});
const pause = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));
const tabShown = ({ signal }: AbortController) =>
  new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true, signal }));

/** Loads again whenever `keys` change, and every `everyMs`. The last value stays on show meanwhile. */
export function useLoaded<T>(load: (context: Context) => Promise<T>, keys: unknown[], everyMs?: number) {
  const [state, setState] = useState<{ value?: T; error?: string }>({});
  useEffect(() => {
    const stop = new AbortController();
    void (async () => {
      while (!stop.signal.aborted) {
        if (everyMs !== undefined && document.hidden) await tabShown(stop);
        const startedAt = Date.now();
        try {
          setState({ value: await load(contextOf(stop)) });
          if (everyMs === undefined) return;
        } catch (error) {
          if (stop.signal.aborted) return;
          setState(({ value }) => ({ value, error: explain(error) }));
          if (error instanceof ApiError && !isOutage(error) && everyMs === undefined) return;
        }
        // What is slow to load is loaded less often.
        await pause((everyMs ?? RETRY_MS) + 4 * Math.min(Date.now() - startedAt, 2000));
      }
    })();
    return () => stop.abort();
  }, [...keys, everyMs]);
  return state;
}

/** A lane as the page knows it. */
export interface LiveLane {
  readonly snapshot?: LaneSnapshot;
  readonly offline?: boolean;
  /** Why it cannot be watched. It is tried again, since a first message makes a missing session. */
  readonly refusal?: ApiError;
  /** Changes when something may have been redacted. Whatever was fetched beside the snapshot must be fetched again. */
  readonly revision?: number;
}

/** Watches a lane, and draws at most once a frame. A new `attempt` tries again at once. */
export function useLane(sessionId: string, lane: string, attempt: number): LiveLane {
  const [state, setState] = useState<LiveLane>({});
  useEffect(() => {
    const stop = new AbortController();
    let latest: LiveLane = {};
    let frame = 0;
    let revision = 0;
    const show = (next: LiveLane) => {
      latest = next;
      if (frame) return;
      frame = requestAnimationFrame(() => {
        frame = 0;
        if (!stop.signal.aborted) setState(latest);
      });
    };
    const options = { lane, tail: PAGE_ENTRIES, onDisconnect: () => show({ ...latest, offline: true }) };
    void (async () => {
      while (!stop.signal.aborted) {
        try {
          for await (const { snapshot, event } of client.watch(sessionId, options, contextOf(stop))) {
            // A redaction comes as a bare resync, and never within one operation, since it needs the lane idle.
            const goesOn = snapshot.operation && snapshot.operation.id === latest.snapshot?.operation?.id;
            if (event.type === "resync" && !goesOn) revision++;
            // Between a response's end and its entry, a snapshot has it nowhere, and its row would lose its place.
            if (event.type !== "message_end") show({ snapshot, revision });
          }
        } catch (error) {
          show({ refusal: error as ApiError });
          await pause(RETRY_MS);
        }
      }
    })();
    return () => stop.abort();
  }, [sessionId, lane, attempt]);
  return state;
}

/** The time, kept fresh while `ticking`. */
export function useNow(ticking: boolean): number {
  const [, redraw] = useState(0);
  useEffect(() => {
    const timer = ticking ? setInterval(() => redraw(Date.now()), 250) : undefined;
    return () => clearInterval(timer);
  }, [ticking]);
  return Date.now();
}

/**
 * Runs what a button does, and keeps whether it is under way and why it failed. A refusal often comes with the change
 * that takes its button away, such as a colleague's decision. It then goes to the page's bar.
 * @param what Names the action there.
 */
export function useAction(what?: string) {
  const [state, setState] = useState<{ busy?: boolean; error?: string }>({});
  const place = useRef<{ isGone?: boolean; onGone?: () => void }>({}).current;
  useLayoutEffect(
    () => () => {
      place.isGone = true;
      place.onGone?.();
    },
    [],
  );
  const run = async (action: () => Promise<unknown>) => {
    place.onGone = undefined;
    setState({ busy: true });
    try {
      await action();
      setState({});
    } catch (error) {
      if (place.isGone) return showRefusal(what, error);
      const [failed, failedAt, { hash }] = [{ error: explain(error) }, Date.now(), location];
      setState(failed);
      whenOver(error, () => setState((current) => (current === failed ? {} : current)));
      // Someone who has left for another view has read it.
      place.onGone = () => {
        if (Date.now() - failedAt < READING_MS && location.hash === hash) showRefusal(what, error);
      };
    }
  };
  return { ...state, run };
}
