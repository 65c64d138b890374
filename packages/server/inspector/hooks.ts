import type { Context, LaneSnapshot } from "keelson";
import { errorMessage } from "keelson/core";
import { useEffect, useState } from "preact/hooks";
import { ApiError } from "../src/client/index.ts";
import { client } from "./api.ts";

/** How many entries are fetched and shown at a time. */
export const PAGE_ENTRIES = 120;
const RETRY_MS = 1500;

const contextOf = ({ signal }: AbortController): Context => ({
  abortSignal: signal,
  telemetryContext: undefined,
});
const pause = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));

/** An error as a sentence. */
function explain(error: unknown): string {
  return error instanceof TypeError ? "The server cannot be reached." : errorMessage(error);
}

/** Loads again whenever `keys` change, and every `everyMs`. The last value stays on show meanwhile. */
export function useLoaded<T>(load: (context: Context) => Promise<T>, keys: unknown[], everyMs?: number) {
  const [state, setState] = useState<{ value?: T; error?: string }>({});
  useEffect(() => {
    const stop = new AbortController();
    void (async () => {
      while (!stop.signal.aborted) {
        const startedAt = Date.now();
        try {
          if (everyMs === undefined || !document.hidden) setState({ value: await load(contextOf(stop)) });
          if (everyMs === undefined) return;
        } catch (error) {
          if (stop.signal.aborted) return;
          setState(({ value }) => ({ value, error: explain(error) }));
          if (error instanceof ApiError && everyMs === undefined) return;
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
}

/** Watches a lane, and draws at most once a frame. A new `attempt` tries again at once. */
export function useLane(sessionId: string, lane: string, attempt: number): LiveLane {
  const [state, setState] = useState<LiveLane>({});
  useEffect(() => {
    const stop = new AbortController();
    let latest: LiveLane = {};
    let frame = 0;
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
          for await (const { snapshot } of client.watch(sessionId, options, contextOf(stop)))
            show({ snapshot });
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

/** Runs what a button does, and keeps whether it is under way and why it failed. */
export function useAction() {
  const [state, setState] = useState<{ busy?: boolean; error?: string }>({});
  const run = async (action: () => Promise<unknown>) => {
    setState({ busy: true });
    try {
      await action();
      setState({});
    } catch (error) {
      setState({ error: explain(error) });
    }
  };
  return { ...state, run };
}
