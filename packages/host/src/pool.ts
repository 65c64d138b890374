import { Closed, checkName } from "@keelson/session";
import { Semaphore } from "async-mutex";
import { HostedSession } from "./hosted-session.ts";
import type { Settings } from "./options.ts";

/** A burst of calls to closed sessions opens them this many at a time, which bounds files and connections. */
const OPENS_AT_ONCE = 16;

/** What the sessions of one host share. */
export class Pool {
  readonly settings: Settings;
  /** The sessions that are open, waited for, followed or pending. An idle session costs nothing. */
  readonly sessions = new Map<string, HostedSession>();
  /** The sessions that are open and unused, longest so first. */
  readonly idle = new Set<HostedSession>();
  /** One for each session that is working. */
  readonly slots: Semaphore;
  readonly opens = new Semaphore(OPENS_AT_ONCE);
  /** Set once the host takes no more calls. */
  closed: Closed | undefined;
  readonly #closedError = new Closed(
    "The host is closed. Unfinished work is stored, and the next host resumes it.",
  );

  constructor(settings: Settings) {
    this.settings = settings;
    this.slots = new Semaphore(settings.concurrency, this.#closedError);
  }

  /** Use the answer at once: a session that nothing holds is forgotten. */
  session(id: string): HostedSession {
    if (this.closed) throw this.closed;
    const session = this.sessions.get(checkName(id, "A session id")) ?? new HostedSession(id, this);
    this.sessions.set(id, session);
    return session;
  }

  /** Drains every session until the time is up, then closes them. */
  async close(timeoutMs: number): Promise<void> {
    this.closed = this.#closedError;
    this.slots.cancel();
    let cancel = () => {};
    const deadline = new Promise<void>((resolve) => {
      cancel = this.settings.clock.setTimer(resolve, timeoutMs);
    });
    await Promise.all([...this.sessions.values()].map((session) => session.close(timeoutMs, deadline)));
    cancel();
  }
}
