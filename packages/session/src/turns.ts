// A backend on local files works with blocking calls, so its promises settle without the event loop turning. A chain
// of them, or a hundred sessions that resume together, would keep timers and sockets waiting for as long as it lasts.
// So the whole process shares one slice of time in each turn of the loop. Work that comes after the slice is spent
// waits for the next, in the order in which it came. Nothing waits for ever: each slice sets off the next.

type Defer = (callback: () => void) => unknown;

const SLICE_MS = 10;

// These are looked up at load, so that a test's fake timers stall nothing. Browsers have no `setImmediate`.
const { setImmediate, setTimeout, performance } = globalThis as typeof globalThis & { setImmediate?: Defer };
const defer: Defer = setImmediate ?? setTimeout;

const waiting: (() => void)[] = [];
let sliceEndsAt: number | undefined;

/** Resolves once the I/O that is due has been heard. */
export function nextTurn(): Promise<void> {
  return new Promise((resolve) => defer(resolve));
}

/** For backends: runs blocking work at once, or after a turn of the event loop if that has been kept waiting. */
export function inTurn<T>(work: () => Promise<T>): Promise<T> {
  return hasTime() ? work() : new Promise<void>((resolve) => waiting.push(resolve)).then(work);
}

function hasTime(): boolean {
  if (sliceEndsAt !== undefined) return performance.now() < sliceEndsAt;
  sliceEndsAt = performance.now() + SLICE_MS;
  defer(nextSlice);
  return true;
}

async function nextSlice(): Promise<void> {
  sliceEndsAt = undefined;
  while (waiting.length > 0 && hasTime()) {
    waiting.shift()?.();
    // Its work runs now, and so counts before the next is let in.
    await undefined;
  }
}

/** A disk that flushes within this time takes about as long as the way to another thread and back. */
const QUICK_FLUSH_MS = 1;

/**
 * For backends: chooses where a file is flushed. Another thread frees this one for other sessions, and keeps a slow
 * disk from stalling the event loop. So a flush blocks only for a store's one writer, and only if the last was quick.
 */
export function flusher(hasOneWriter: () => boolean) {
  let wasQuick = false;
  return async (here: () => void, onAnotherThread: () => Promise<void>): Promise<void> => {
    const startedAt = globalThis.performance.now();
    if (wasQuick && hasOneWriter()) here();
    else await onAnotherThread();
    wasQuick = globalThis.performance.now() - startedAt < QUICK_FLUSH_MS;
  };
}
