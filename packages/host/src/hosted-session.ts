import { PENDING_NAMESPACE, SessionInUse, SessionNotFound, value } from "@keelson/session";
import { Mutex } from "async-mutex";
import { Alarm } from "./alarm.ts";
import type { FollowedSession, Follower, View } from "./follow.ts";
import type { Pool } from "./pool.ts";
import { Residence } from "./residence.ts";
import { missingAt, type Rest, SessionDriver } from "./session-driver.ts";
import { SharedSlot } from "./shared-slot.ts";
import { retryAt } from "./timing.ts";

interface Opened {
  readonly residence: Residence;
  readonly driver: SessionDriver;
  dropped?: boolean;
}

/** One session of a host, open or not: it opens on demand, works in a slot, rests, and is woken. */
export class HostedSession implements FollowedSession {
  readonly id: string;
  readonly #pool: Pool;
  /** Opening, closing and reading take turns, so a follower never falls between two openings. */
  readonly #line = new Mutex();
  readonly #followers = new Set<Follower>();
  #opened: Opened | undefined;
  /** The calls that need this object, and those among them that need the session open. */
  readonly #holds = new Set<Promise<unknown>>();
  #users = 0;
  readonly #slot: SharedSlot;
  #working: Promise<void> | undefined;
  #wanted = false;
  /** Where the driver left the session. Cleared when something may have happened since. */
  #rest: Rest | undefined;
  /** Outlasts `#rest`, so that backoffs go on growing. */
  #lastRest: Rest | undefined;
  /** The session's last `seq` when it was closed here or last read, and whether it was pending then. */
  #seq: number | undefined;
  #pending = false;
  #failures = 0;
  readonly #wakeAlarm: Alarm;
  readonly #idleAlarm: Alarm;
  #gone = false;

  constructor(id: string, pool: Pool) {
    this.id = id;
    this.#pool = pool;
    this.#slot = new SharedSlot(pool.slots);
    this.#wakeAlarm = new Alarm(pool.settings.clock, () => this.wake());
    this.#idleAlarm = new Alarm(pool.settings.clock, () => this.#evictIdle());
  }

  /** Runs `job` with the session open. */
  visit<T>(create: boolean, job: (residence: Residence) => Promise<T>): Promise<T> {
    return this.#hold(() => this.#whileOpen(create, ({ residence }) => job(residence)));
  }

  /** As `visit`, for a job that does work of its own and so needs a slot. */
  use<T>(job: (residence: Residence) => Promise<T>): Promise<T> {
    return this.#inSlot(() =>
      this.visit(true, (residence) =>
        job(residence).finally(() => {
          this.wake();
          // The job may have taken back a message that someone waits on.
          for (const follower of this.#followers) follower.runEnded?.();
        }),
      ),
    );
  }

  /** Runs `job` on the session as it stands, without opening it for writing. */
  read<T>(job: (view: View) => Promise<T>): Promise<T> {
    return this.#onLine(async () => {
      const harness = this.#opened?.residence.harness;
      if (harness) return job({ session: harness.session, harness });
      return this.#pool.opens.runExclusive(async () => {
        if (this.#gone) throw this.#pool.closed;
        const session = await this.#pool.settings.repo.open(this.id, { readOnly: true });
        this.#seq ??= session.lastSeq;
        return job({ session, missing: missingAt(this.#lastRest) }).finally(() => session.close());
      });
    });
  }

  /** Adds a follower. Returns a function that removes it. */
  follow(follower: Follower): () => void {
    this.#followers.add(follower);
    return () => {
      this.#followers.delete(follower);
      this.#forgetIfUnneeded();
    };
  }

  /** Has the session driven until it rests, once a slot is free. */
  wake(): void {
    this.#rest = undefined;
    this.#wanted = true;
    if (this.#working || this.#pool.closed) return;
    this.#setWake(undefined);
    this.#working = this.#inSlot(() => this.#work()).catch(() => {
      // Only a host that has closed refuses a slot.
      this.#working = undefined;
    });
  }

  /** Resolves once the session is not waiting for a slot. */
  started(): Promise<void> {
    return this.#slot.granted();
  }

  /** Catches up with what other processes did. It opens the session for writing only if there may be work. */
  async check(pending: boolean): Promise<void> {
    const busy = () => this.#opened || this.#users > 0 || this.#working || this.#pool.closed;
    if (busy() || (this.#failures > 0 && this.#wakeAlarm.isSet)) return;
    await this.#hold(async () => {
      if (this.#rest || this.#followers.size > 0) {
        await this.read(async (view) => {
          if (view.harness || view.session.lastSeq === this.#seq) return;
          this.#seq = view.session.lastSeq;
          this.#forgetRest();
          await this.#show(view);
        }).catch((error: unknown) => this.#checkFailed(error));
      }
      if (pending && !this.#rest && !busy()) this.wake();
    });
  }

  /** Drains until the deadline at the latest, then closes for good. */
  async close(timeoutMs: number, deadline: Promise<void>): Promise<void> {
    this.#setWake(undefined);
    const drain = async () => {
      const opened = await this.#line.runExclusive(() => this.#opened);
      if (!opened) return;
      await opened.residence.harness.drain({ timeoutMs });
      // The runs that ended meanwhile get their `onResult`, and calls that were under way their answers.
      await opened.driver.drive();
      await Promise.allSettled(this.#holds);
    };
    // A harness that faults has been reported, and has nothing left to drain.
    await Promise.race([drain().catch(() => {}), deadline]);
    this.#gone = true;
    // An `agent` that hangs holds the line, and no lock.
    if (this.#opened || !this.#line.isLocked()) await this.#evict(() => true);
    for (const follower of this.#followers) follower.end(this.#pool.closed as Error);
  }

  async #work(): Promise<void> {
    while (this.#wanted && !this.#pool.closed) {
      let used: Opened | undefined;
      try {
        await this.#whileOpen(false, async (opened) => {
          used = opened;
          do {
            this.#wanted = false;
            this.#lastRest = await opened.driver.drive();
          } while (this.#wanted);
          this.#rest = this.#lastRest;
          this.#failures = 0;
          this.#setWake(this.#rest.wakeAt);
        });
      } catch (error) {
        if (used) this.#drop(used, error);
        else this.#openFailed(error);
      }
    }
    this.#working = undefined;
  }

  async #whileOpen<T>(create: boolean, job: (opened: Opened) => Promise<T>): Promise<T> {
    this.#users++;
    this.#pool.idle.delete(this);
    this.#idleAlarm.clear();
    try {
      return await job(await this.#line.runExclusive(() => this.#opened ?? this.#open(create)));
    } finally {
      if (--this.#users === 0) this.#becomeIdle();
    }
  }

  async #open(create: boolean): Promise<Opened> {
    const { onResult, clock, report } = this.#pool.settings;
    const admit = () => {
      if (this.#pool.closed) throw this.#pool.closed;
    };
    admit();
    const residence = await Residence.open(this.#pool, this.id, create, admit);
    const { harness } = residence;
    if (this.#gone) await harness.close().then(admit);
    const driver = new SessionDriver(harness, {
      onResult,
      clock,
      previous: this.#lastRest,
      onError: (error) => report(error, this.id),
      onWork: () => this.wake(),
    });
    const opened = { residence, driver };
    for (const type of ["run_end", "compaction_end"] as const)
      harness.events.on(type, () => {
        for (const follower of this.#followers) follower.runEnded?.();
      });
    // The event has only the text. Any call to a faulted harness gives the error itself.
    harness.events.on("fault", () => harness.lanes().catch((error: unknown) => this.#drop(opened, error)));
    this.#opened = opened;
    await this.#show({ session: harness.session, harness });
    this.wake();
    return opened;
  }

  #becomeIdle(): void {
    const { idle, settings, closed } = this.#pool;
    if (!this.#opened || closed) return;
    idle.add(this);
    this.#idleAlarm.set(settings.clock.now() + settings.idleMs);
    const [oldest] = idle;
    if (oldest && idle.size > settings.concurrency) oldest.#evictIdle();
    // People take their time, and may decide from another process, which needs the lock.
    if (this.#rest?.awaitsApproval || settings.idleMs === 0) this.#evictIdle();
  }

  #evictIdle(): void {
    this.#pool.idle.delete(this);
    void this.#evict(() => this.#users === 0);
  }

  #evict(should: (opened: Opened) => boolean): Promise<void> {
    return this.#onLine(async () => {
      const opened = this.#opened;
      if (!opened || !should(opened)) return;
      const { harness } = opened.residence;
      this.#pool.idle.delete(this);
      this.#idleAlarm.clear();
      const work = await harness.session.scanValues(value(PENDING_NAMESPACE)).catch(() => undefined);
      this.#pending = work?.length !== 0;
      await harness.close().catch((error: unknown) => this.#pool.settings.report(error, this.id));
      this.#seq = harness.session.lastSeq;
      for (const follower of this.#followers) follower.released?.();
      this.#opened = undefined;
    });
  }

  /** Closes a harness that has stopped, and comes back to its session later. */
  #drop(opened: Opened, error: unknown): void {
    if (opened.dropped) return;
    opened.dropped = true;
    void this.#evict((current) => current === opened);
    if (!this.#gone) this.#backOff(error);
  }

  #openFailed(error: unknown): void {
    this.#wanted = false;
    // The next scan finds a session that another process holds, if it is still pending.
    if (error instanceof SessionInUse || error instanceof SessionNotFound) this.#forgetRest();
    else if (error !== this.#pool.closed) this.#backOff(error);
  }

  #checkFailed(error: unknown): void {
    this.#forgetRest();
    if (error instanceof SessionNotFound) for (const follower of this.#followers) follower.end(error);
    else if (!this.#pool.closed) this.#pool.settings.report(error, this.id);
  }

  #backOff(error: unknown): void {
    const { clock, report } = this.#pool.settings;
    this.#wanted = false;
    this.#rest = undefined;
    this.#setWake(retryAt(++this.#failures, clock));
    report(error, this.id);
  }

  #forgetRest(): void {
    this.#rest = undefined;
    this.#setWake(undefined);
  }

  #setWake(at: number | undefined): void {
    if (at === undefined || this.#pool.closed) this.#wakeAlarm.clear();
    else this.#wakeAlarm.set(at);
  }

  async #show(view: View): Promise<void> {
    const look = (follower: Follower) => follower.look(view).catch((error: Error) => follower.end(error));
    await Promise.all([...this.#followers].map(look));
  }

  #inSlot<T>(job: () => Promise<T>): Promise<T> {
    return this.#hold(() => this.#slot.run(job));
  }

  #onLine<T>(job: () => Promise<T>): Promise<T> {
    return this.#hold(() => this.#line.runExclusive(job));
  }

  #hold<T>(job: () => Promise<T>): Promise<T> {
    const held = job().finally(() => {
      this.#holds.delete(held);
      this.#forgetIfUnneeded();
    });
    this.#holds.add(held);
    return held;
  }

  #forgetIfUnneeded(): void {
    const needed = this.#opened || this.#wakeAlarm.isSet || (this.#rest && this.#pending);
    if (needed || this.#holds.size > 0 || this.#followers.size > 0) return;
    if (this.#pool.sessions.get(this.id) === this) this.#pool.sessions.delete(this.id);
  }
}
