import type { Subscription } from "./feeds.ts";

/** A stream ends after this long, so that `authorize` is asked again. Clients reconnect. */
export const LIFETIME_MS = 15 * 60_000;
/** Or after this many writes: Hono's Node adapter keeps a promise for each until the response ends. */
const MAX_WRITES = 2000;

/** A snapshot with at most `tail` entries, then the events after it. */
export async function* watchStream({ feed, next }: Subscription, tail: number): AsyncGenerator<Uint8Array> {
  const endsAt = performance.now() + LIFETIME_MS;
  let position: number | undefined;
  for (let writes = 0; writes < MAX_WRITES && performance.now() < endsAt; writes++) {
    const pieces = feed.bytesSince(position, tail);
    position = feed.position;
    yield* await pieces;
    if (!(await next(position))) return;
  }
}
