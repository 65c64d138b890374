import { backOff, isRefusal } from "../client/events.ts";

/** How long a server may be out of reach before the page is told. */
const PATIENCE_MS = 60_000;
/** After so long without a failure, the next one is tried again at once. */
const CALM_MS = 10_000;

/** Requests have failed for a minute, and none was refused. */
export class ServerUnreachable extends Error {
  override readonly name = "ServerUnreachable";
  constructor(cause: unknown) {
    const why = cause instanceof Error ? ` (${cause.message})` : "";
    super(`The server has not answered for a minute${why}. Check the connection, and try again.`, { cause });
  }
}

/** Paces the tries of a request that may fail. */
export class Patience {
  #failureCount = 0;
  #failedAt = 0;

  /** Waits for the next try, longer with each failure in a row. */
  pause(): Promise<void> {
    if (Date.now() - this.#failedAt > CALM_MS) this.#failureCount = 0;
    this.#failedAt = Date.now();
    return backOff(this.#failureCount++);
  }

  /** Tries until it works, is refused, or the signal fires. @throws ServerUnreachable after too long. */
  async retry<T>(attempt: () => Promise<T>, signal?: AbortSignal): Promise<T> {
    for (let endsAt: number | undefined; ; ) {
      try {
        return await attempt();
      } catch (error) {
        if (isRefusal(error)) throw error;
        signal?.throwIfAborted();
        endsAt ??= Date.now() + PATIENCE_MS;
        if (Date.now() > endsAt) throw new ServerUnreachable(error);
        await this.pause();
        signal?.throwIfAborted();
      }
    }
  }
}
