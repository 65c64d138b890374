// Storing a command needs an open session but no slot, so a full host still takes messages. Only driving needs a slot.
//
// No work is left behind. Each opening, and each event that may make work, asks for a drive, and one that is asked for
// during another is run after it. A session that has paused is then the scheduler's to wake, unless it is stalled or
// has failed. Its rows stay due then, so it ignores the scheduler and wakes itself when its backoff is over.
// A suspect that waits for its turn is closed and has no slot, and its turn wakes it.
//
// Nothing undoes a delete. It ends every call and drive that came before it, wherever that waits, so none can make the
// session again. It then has the line until the session is erased, so a later call finds no session, or makes a new one.
import { type Command, makesSession, readSetAside } from "@keelson/core/internal";
import { Closed, type Context, NotErased, ok, SessionInUse, SessionNotFound } from "@keelson/session";
import { Mutex, type Semaphore } from "async-mutex";
import { Backoff, type Retries } from "./backoff.ts";
import { dispatch } from "./dispatch.ts";
import { SessionSetAside } from "./exits/set-aside.ts";
import { NotNow } from "./exits/suspects.ts";
import { Lifetime } from "./lifetime.ts";
import { type OpenSession, type OpenSettings, openSession, withStandIn } from "./open-session.ts";
import type { Settings } from "./options.ts";
import type { Reply } from "./replies.ts";
import type { Pause, SessionDriver } from "./session-driver.ts";
import { Alarm } from "./timing.ts";

/** What the sessions of one host share. */
export interface Pool extends Settings, Retries, Pick<OpenSettings, "follower" | "opens" | "suspects"> {
  /** The sessions that are open, in use or backing off. One that is idle or waits costs nothing. */
  readonly sessions: Map<string, HostedSession>;
  /** The sessions that are open and unused, longest so first. */
  readonly idle: Set<HostedSession>;
  /** One for each session that is working. */
  readonly slots: Semaphore;
  /** Has the scheduler look at the index at this time. */
  expect(at: number): void;
  /** Says that a session may have work, as a scan does. */
  due(id: string): Promise<void>;
  /** Set once the host takes no more calls. */
  closed?: Closed;
}

/** Decides when one session of a host runs: it opens on demand, works in a slot, and closes when it is not needed. */
export class HostedSession {
  /** Where the session last paused. It outlasts an opening, so that backoffs go on growing. */
  pause: Pause | undefined;
  readonly #id: string;
  readonly #pool: Pool;
  /** Opening and closing take turns. */
  readonly #line = new Mutex();
  #driver: OpenSession | undefined;
  /** The last driver that stopped, so that one fault is reported once. */
  #dropped: WeakRef<SessionDriver> | undefined;
  /** The calls that need this object, and the number of those that need the session open. */
  readonly #holds = new Set<Promise<unknown>>();
  #users = 0;
  /** All that the session does at one time shares one slot, and the last to finish gives it back. */
  #slot: Promise<[number, () => void]> | undefined;
  #slotSharers = 0;
  #working = false;
  #wanted = false;
  readonly #backoff: Backoff;
  readonly #idleAlarm: Alarm;
  #awaitsTurn = false;
  /** Set while it is being opened. */
  #opening: AbortController | undefined;
  #gone = false;
  #lifetime = new Lifetime();

  constructor(id: string, pool: Pool) {
    this.#id = id;
    this.#pool = pool;
    this.#backoff = new Backoff(pool, async () => {
      this.#wake();
      await this.#slot?.catch(() => {});
    });
    this.#idleAlarm = new Alarm(pool.clock, () => this.#evictIdle());
  }

  /** Applies a command. One for a session that must not run now goes to a stand-in, if that can take it. */
  apply(command: Command, context: Context): Promise<Reply> {
    if (command.kind === "delete") return this.#delete();
    const { repo, follower } = this.#pool;
    const isUrgent = command.kind === "send" || command.kind === "abort";
    const instead = async (error: unknown) => {
      if (!(error instanceof SessionSetAside || (error instanceof NotNow && isUrgent))) throw error;
      return withStandIn(await repo.open(this.#id), this.#pool, async (harness) => {
        const reply = await dispatch(harness, command, context);
        if (!this.#awaitsTurn && !(await readSetAside(harness.session))) this.#wake();
        return reply;
      });
    };
    const job = async ({ harness }: SessionDriver) => {
      const reply = await dispatch(harness, command, context);
      if (command.kind === "cancelQueued") follower.ended(this.#id);
      return reply;
    };
    return this.#inTurn((lifetime) => this.#visit(lifetime, makesSession(command), job, instead));
  }

  /** Runs a job that does work of its own and so needs a slot. Whatever it leaves is driven. */
  use<T>(job: (driver: SessionDriver) => Promise<T>): Promise<T> {
    const work = (driver: SessionDriver) =>
      job(driver).finally(() => {
        driver.reconsider();
        this.#wake();
        // The job may have taken back a message that someone waits on.
        this.#pool.follower.ended(this.#id);
      });
    return this.#inTurn((lifetime) => this.#inSlot(() => this.#visit(lifetime, true, work)));
  }

  /** The index says that it is due. Resolves once it is not waiting for a slot. */
  async due(): Promise<void> {
    if (!this.#working && !this.#awaitsTurn && !this.#backoff.isOn) this.#wake();
    await this.#slot?.catch(() => {});
  }

  /** It is open, or a call or a drive of it is under way. Otherwise it only backs off. */
  get isInUse(): boolean {
    return this.#driver !== undefined || this.#holds.size > 0;
  }

  /** Drains until the deadline at the latest, then closes for good. */
  async close(timeoutMs: number, deadline: Promise<void>): Promise<void> {
    this.#backoff.stop();
    // The host has refused all who waited for a slot.
    const hasSlot = this.#slot?.then(
      () => true,
      () => false,
    );
    const drain = async () => {
      const driver = await this.#line.runExclusive(() => this.#driver);
      if (!driver) return;
      // The driver's drain calls handlers, which only a session with a slot may do.
      await ((await hasSlot) ? driver.drain(timeoutMs) : driver.harness.drain({ timeoutMs }));
      // The calls that were under way get their answers.
      await Promise.allSettled(this.#holds);
    };
    // A harness that faults has been reported, and has nothing left to drain.
    await Promise.race([drain().catch(() => {}), deadline]);
    this.#gone = true;
    this.#opening?.abort(this.#pool.closed);
    await this.#evict(() => true);
  }

  /**
   * An event, a fault or the end of a `use` can come after the session has closed and the host has let go of this object.
   * It must not open the session then, since the host could neither close it nor take its lock.
   */
  get #isForgotten(): boolean {
    return this.#pool.sessions.get(this.#id) !== this;
  }

  /** It neither opens the session nor waits for its code, so it works on one that is damaged, hangs or is set aside. */
  #delete(): Promise<Reply> {
    const { repo, follower, suspects } = this.#pool;
    const reason = new SessionNotFound(this.#id, "deleted");
    this.#lifetime.end(reason);
    this.#lifetime = new Lifetime();
    this.#opening?.abort(reason);
    const erase = async () => {
      const driver = this.#driver;
      this.#dropped = driver && new WeakRef(driver);
      // What it fails to store no longer matters.
      await driver?.close().catch(() => {});
      this.#driver = this.pause = undefined;
      this.#stopIdling();
      this.#backoff.reset();
      const forget = () => {
        suspects.leave(this.#id);
        follower.deleted(this.#id);
      };
      await repo.delete(this.#id).then(forget, (error: unknown) => {
        if (error instanceof NotErased) forget();
        throw error;
      });
      return ok({ deleted: true } as const);
    };
    return this.#hold(() => this.#line.runExclusive(erase));
  }

  /**
   * Runs `job` with the session open.
   * @param instead Runs in the opening's place on the line, if that fails.
   */
  #visit<T>(
    lifetime: Lifetime,
    create: boolean,
    job: (driver: SessionDriver) => Promise<T>,
    instead: (error: unknown) => Promise<T> = (error) => Promise.reject(error),
  ): Promise<T> {
    return this.#hold(async () => {
      this.#users++;
      this.#stopIdling();
      try {
        const found = await this.#line.runExclusive(() => {
          lifetime.check();
          return this.#driver ?? this.#open(create).catch(async (error) => ({ reply: await instead(error) }));
        });
        return "reply" in found ? found.reply : await lifetime.during(() => job(found));
      } finally {
        if (--this.#users === 0) this.#becomeIdle();
      }
    });
  }

  /** Repeats a call until its session may be opened. */
  #inTurn<T>(call: (lifetime: Lifetime) => Promise<T>): Promise<T> {
    const lifetime = this.#lifetime;
    return this.#hold(async () => {
      while (true) {
        try {
          return await call(lifetime);
        } catch (error) {
          if (!(error instanceof NotNow)) throw error;
          await error.turn;
          if (this.#pool.closed) throw this.#pool.closed;
        }
      }
    });
  }

  /** Has the session driven until it pauses, once a slot is free. */
  #wake(): void {
    this.#wanted = true;
    if (this.#working || this.#pool.closed) return;
    if (this.#isForgotten) return void this.#pool.due(this.#id);
    this.#working = true;
    this.#backoff.stop();
    this.#inSlot(() => this.#work()).catch(() => {
      // Only a host that has closed refuses a slot.
      this.#working = false;
    });
  }

  async #work(): Promise<void> {
    while (this.#wanted && !this.#pool.closed) {
      const lifetime = this.#lifetime;
      let used: SessionDriver | undefined;
      // A suspect's turn can come while the opening that put it in line is still being closed.
      this.#wanted = false;
      try {
        await this.#visit(lifetime, false, async (driver) => {
          used = driver;
          do {
            this.#wanted = false;
            const pause = await driver.drive();
            lifetime.check();
            this.pause = pause;
          } while (this.#wanted && !this.#pool.closed);
          this.#paused(this.pause);
        });
      } catch (error) {
        if (lifetime !== this.#lifetime) continue;
        if (!(error instanceof NotNow)) this.#wanted = false;
        // The next scan finds a session that another process holds, if it is still due.
        const absent = [SessionInUse, SessionNotFound, SessionSetAside, NotNow].some(
          (type) => error instanceof type,
        );
        if (used) this.#drop(used, error);
        else if (!absent && !(this.#pool.closed && error instanceof Closed)) this.#backOff(error);
      }
    }
    this.#working = false;
  }

  #paused({ wakeAt, stalled }: Pause): void {
    this.#backoff.reset();
    if (this.#pool.closed) return;
    if (stalled) {
      const look = async () => this.#wake();
      this.#backoff.stall(wakeAt, this.#pool.follower.session(this.#id).follow({ look, end: look }));
    } else if (wakeAt !== undefined) this.#pool.expect(wakeAt);
  }

  async #open(create: boolean): Promise<OpenSession> {
    const admit = () => {
      if (this.#pool.closed) throw this.#pool.closed;
    };
    admit();
    const claim = (creates: boolean) => {
      admit();
      return this.#pool.repo.open(this.#id, { create: creates });
    };
    this.#opening = new AbortController();
    const driver = await openSession(this.#id, this.#pool, {
      claim,
      create,
      signal: this.#opening.signal,
      previous: this.pause,
      onWork: () => this.#wake(),
      onFault: (error, faulted) => this.#drop(faulted, error),
    })
      .catch((error: unknown) => {
        if (error instanceof NotNow && error.turn) this.#wakeAt(error.turn);
        // A stand-in has had it, and what that left is in the index alone.
        else if (error instanceof NotNow) this.#pool.expect(0);
        if (error instanceof SessionSetAside) this.#forgetWork();
        throw error;
      })
      .finally(() => {
        this.#opening = undefined;
      });
    if (this.#gone) await driver.close().then(admit);
    this.#driver = driver;
    this.#wake();
    return driver;
  }

  #wakeAt(turn: Promise<void>): void {
    if (this.#awaitsTurn) return;
    this.#awaitsTurn = true;
    void this.#hold(async () => {
      await turn;
      this.#awaitsTurn = false;
      this.#wake();
    });
  }

  /** A session that is set aside costs nothing, and those who wait for it are told. */
  #forgetWork(): void {
    this.#backoff.stop();
    this.#pool.follower.ended(this.#id);
  }

  #becomeIdle(): void {
    const { idle, clock, idleMs, concurrency, closed } = this.#pool;
    if (!this.#driver || closed) return;
    if (!this.#wanted) this.#driver.paused();
    idle.add(this);
    this.#idleAlarm.set(clock.now() + idleMs);
    const [oldest] = idle;
    if (oldest && idle.size > concurrency) oldest.#evictIdle();
    // A wait may be long, and its answer may come from another process, which needs the lock.
    if ((this.pause?.isWaiting && !this.#wanted) || idleMs === 0) this.#evictIdle();
  }

  #stopIdling(): void {
    this.#pool.idle.delete(this);
    this.#idleAlarm.set(undefined);
  }

  #evictIdle(): void {
    this.#stopIdling();
    void this.#evict(() => this.#users === 0);
  }

  #evict(should: (driver: SessionDriver) => boolean): Promise<void> {
    return this.#hold(() =>
      this.#line.runExclusive(async () => {
        if (!this.#driver || !should(this.#driver)) return;
        await this.#driver
          .close(this.pause?.missing)
          .catch((error: unknown) => this.#pool.report(error, this.#id));
        this.#driver = undefined;
        this.#stopIdling();
      }),
    );
  }

  /** Closes a harness that has stopped, and comes back to its session later. */
  #drop(driver: SessionDriver, error: unknown): void {
    if (this.#dropped?.deref() === driver) return;
    this.#dropped = new WeakRef(driver);
    void this.#evict((current) => current === driver);
    if (!this.#gone) this.#backOff(error);
  }

  #backOff(error: unknown): void {
    this.#wanted = false;
    if (this.#pool.closed || this.#isForgotten) this.#backoff.stop();
    else this.#backoff.fail();
    this.#pool.report(error, this.#id);
  }

  /** Runs `job` once the slot is had. It rejects without running it if the host closes first. */
  #inSlot<T>(job: () => Promise<T>): Promise<T> {
    return this.#hold(async () => {
      this.#slot ??= this.#pool.slots.acquire();
      this.#slotSharers++;
      const [, release] = await this.#slot;
      try {
        return await job();
      } finally {
        if (--this.#slotSharers === 0) {
          this.#slot = undefined;
          release();
        }
      }
    });
  }

  #hold<T>(job: () => Promise<T>): Promise<T> {
    const held = job().finally(() => {
      this.#holds.delete(held);
      const needed = this.isInUse || this.#backoff.isOn;
      if (!needed && !this.#isForgotten) this.#pool.sessions.delete(this.#id);
    });
    this.#holds.add(held);
    return held;
  }
}
