import type { Pool } from "./pool.ts";

/** However large the store, searching it takes at most about one part in this many of the host's time. */
const REST_FACTOR = 20;
/** A machine that slept during a search would otherwise put the next one off for hours. */
const MAX_REST_MS = 300_000;

/** Resumes the store's pending work now, and goes on looking for more. Returns a function that stops it. */
export function startScanning(pool: Pool): () => void {
  const { clock, scanMs, report } = pool.settings;
  let cancel = () => {};
  const next = async () => {
    const spentMs = await scan(pool).catch((error: unknown) => {
      if (!pool.closed) report(error);
      return 0;
    });
    const restMs = Math.max(scanMs, Math.min(spentMs * REST_FACTOR, MAX_REST_MS));
    if (!pool.closed) cancel = clock.setTimer(next, restMs);
  };
  void next();
  return () => cancel();
}

/** Returns how long it spent reading the store. */
async function scan(pool: Pool): Promise<number> {
  const { repo, concurrency, clock } = pool.settings;
  let spentMs = 0;
  const timed = async <T>(work: () => Promise<T>): Promise<T> => {
    const start = clock.now();
    const result = await work();
    spentMs += clock.now() - start;
    return result;
  };
  const pending = new Set((await timed(() => repo.list({ pending: true }))).map(({ id }) => id));
  const ids = [...new Set([...pending, ...pool.sessions.keys()])];
  // One batch at a time waits for slots, so a new message never queues behind the whole backlog.
  for (let from = 0; from < ids.length; from += concurrency) {
    const batch = ids.slice(from, from + concurrency);
    await timed(() => Promise.all(batch.map((id) => pool.session(id).check(pending.has(id)))));
    await Promise.all(batch.map((id) => pool.sessions.get(id)?.started()));
  }
  return spentMs;
}
