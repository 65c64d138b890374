import { type Context, type Host, type HostWatch, type Repo, type Session, systemClock } from "keelson";
import { watchLane } from "keelson/hosting";
import { ServerReadOnly } from "./errors.ts";
import type { Served } from "./options.ts";
import { followStore } from "./watch/follow-store.ts";

/** What the routes need of a host, or of a bare store. */
export class Backend {
  readonly repo: Repo;
  readonly host: Host | undefined;
  readonly #report: (error: unknown) => void;

  constructor(served: Served, report: (error: unknown) => void) {
    this.#report = report;
    this.host = served.host;
    this.repo = served.host ? served.host.repo : served.repo;
  }

  /** The host, for a change. */
  writer(): Host {
    if (!this.host) throw new ServerReadOnly();
    return this.host;
  }

  /** Reads a session as it is now, with no lock. */
  async read<T>(sessionId: string, context: Context, use: (session: Session) => Promise<T>): Promise<T> {
    const session = await this.repo.open(sessionId, { readOnly: true }, context);
    try {
      return await use(session);
    } finally {
      await session.close();
    }
  }

  /** Watches a lane, wherever it is being written. */
  watch(sessionId: string, lane: string, context: Context): Promise<HostWatch> {
    if (this.host) return this.host.watch(sessionId, { lane }, context);
    return watchLane(followStore(this, sessionId), lane, { clock: systemClock, report: this.#report });
  }
}
