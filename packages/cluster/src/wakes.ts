// Gets sessions to workers, through a queue.
//
// Why a wake may be lost, late or doubled: what a session needs is never read from a job. Its commands are in the
// mailbox, and its due rows are written by the commits that make them true. A worker looks at those before it opens
// anything, and the sweep queues any session that is in need and unattended. So no job has to share a transaction
// with a commit. `parked_until` only keeps workers off a session for a while, and each opening resets it.
import { randomUUID } from "node:crypto";
import type { Clock } from "keelson";
import {
  DUE_PREFIX,
  MAX_DELAY_MS,
  OUTBOX_PREFIX,
  type Pause,
  ScanPace,
  timeKey,
  UNTOLD_PREFIX,
} from "keelson/hosting";
import type { Backend, Jobs, Need, Sessions, Wake, Work } from "./backend.ts";
import type { Holding } from "./mailbox.ts";
import type { Settings } from "./options.ts";
import type { Signals } from "./signals.ts";

/** How often the store is swept, by whichever worker comes first. */
export const SWEEP_INTERVAL_MS = 1000;

/** A session that is due has a job on its way, which gets this long to arrive. */
const JOB_GRACE_MS = 5000;

type ReadyJob = ReturnType<typeof readyJob>;

/** The queue of sessions that need a worker. */
export class Wakes {
  readonly #jobs: Jobs;
  readonly #sessions: Sessions;
  readonly #signals: Signals;
  readonly #clock: Clock;
  readonly #settings: Settings;
  readonly #pace = new ScanPace();
  /** The jobs of one turn of the event loop share a statement. */
  readonly #ready: ReadyJob[] = [];
  #queuing = Promise.resolve();
  #searchedAt = 0;
  #restMs = 0;
  #fetches = 0;

  constructor({ jobs, sessions }: Backend, signals: Signals, clock: Clock, settings: Settings) {
    this.#jobs = jobs;
    this.#sessions = sessions;
    this.#signals = signals;
    this.#clock = clock;
    this.#settings = settings;
  }

  /** What the session needs now, if anything. */
  inspect({ session, at = 0 }: Wake): Promise<Need | undefined> {
    return this.#sessions.inspect(session, this.#workBy(Math.max(this.#clock.now(), at)));
  }

  /** Queues a session for any worker that has room. One whose caller waits goes before those that are only due. */
  queue(wake: Wake, { lastCommand }: Need): Promise<void> {
    this.#ready.push(readyJob(wake, lastCommand > 0));
    if (this.#ready.length === 1) this.#queuing = this.#addReady();
    return this.#queuing;
  }

  /** Keeps workers off a session that is still held until it has something to do, and queues a wake for then. */
  async park(
    holding: Holding,
    lastSeq: number,
    pause: Pause,
    dueTimes: readonly number[],
    now: number,
  ): Promise<void> {
    // A row that is due and that no drive takes away must not have the session opened again and again.
    const wakeAt = pause.wakeAt ?? (pause.stalled ? now + MAX_DELAY_MS : undefined);
    if (wakeAt === undefined) return;
    const delayMs = Math.max(0, wakeAt - now);
    // What is blocked or refused commits nothing, so this is all that tells other nodes why it stands still.
    if (pause.stalled) await this.#sessions.park(holding, lastSeq, delayMs, pause);
    // The index keeps workers off any other session, and a worker with a new `onWait` may have work in it.
    else await this.#sessions.park(holding, lastSeq, Math.min(delayMs, JOB_GRACE_MS), undefined);
    await this.#queueLater({ session: holding.session, at: pause.wakeAt }, delayMs);
    if (!pause.stalled) return;
    // What backs off may be over by then, as a question that was answered is. Its wake then opens nothing, and so
    // queues no next one.
    const [at] = dueTimes.filter((time) => time > now).sort((a, b) => a - b);
    if (at !== undefined && at > wakeAt) await this.#queueLater({ session: holding.session, at }, at - now);
  }

  /** Keeps workers off a session that has failed, for a while. */
  async backOff(wake: Wake, delayMs: number): Promise<void> {
    await this.#sessions.parkUnclaimed(wake.session, delayMs);
    await this.#queueLater(wake, delayMs);
  }

  /** Hands up to `count` wakes to `handle`. If it rejects or this process dies, they are delivered again. */
  async receive(count: number, handle: (wake: Wake) => Promise<void>): Promise<number> {
    // Every other fetch takes the oldest, so that a flood of commands cannot starve what is due either.
    const jobs = await this.#jobs.fetch(count, this.#fetches++ % 2 === 0);
    await Promise.all(jobs.map(({ wake }) => handle(wake)));
    if (jobs.length > 0) await this.#jobs.remove(jobs.map(({ id }) => id));
    return jobs.length;
  }

  /** Frees the sessions of dead processes, and queues those that need a worker and have none. */
  async sweep(): Promise<void> {
    if (!(await this.#sessions.beginSweep(SWEEP_INTERVAL_MS * 0.9))) return;
    const now = this.#clock.now();
    // A clock that was set back must not lengthen the rest.
    if (now >= this.#searchedAt && now < this.#searchedAt + this.#restMs) return;
    const found = await this.#sessions.findUnattended(this.#workBy(now - JOB_GRACE_MS), JOB_GRACE_MS);
    // The rows of stalled sessions stay due, and each search reads past them.
    this.#searchedAt = now;
    this.#restMs = this.#pace.restAfter(this.#clock.now() - now);
    await this.#add(found.map(({ session, called }) => readyJob({ session }, called)));
  }

  async #addReady(): Promise<void> {
    await this.#clock.nextTurn?.();
    await this.#add(this.#ready.splice(0));
  }

  async #add(jobs: readonly ReadyJob[]): Promise<void> {
    if (jobs.length === 0) return;
    await this.#jobs.add(jobs);
    this.#signals.send("job");
  }

  /** The rows that are work by this time. An outbox with no handler here is no work. */
  #workBy(time: number): Work {
    const { onResult, onWait } = this.#settings;
    const due: Work = [
      [DUE_PREFIX, OUTBOX_PREFIX],
      [onResult ? OUTBOX_PREFIX : after(OUTBOX_PREFIX), DUE_PREFIX + timeKey(time + 1)],
    ];
    return onWait ? [...due, [UNTOLD_PREFIX, after(UNTOLD_PREFIX)]] : due;
  }

  #queueLater(wake: Wake, delayMs: number): Promise<void> {
    // A session is parked after each visit, and needs only one job for the same time.
    const key = wake.at === undefined || wake.failures ? randomUUID() : `${wake.at}/${wake.session}`;
    return this.#jobs.addLater({ key, wake }, delayMs);
  }
}

/** A key that sorts after all those with a prefix that ends in a slash. */
function after(prefix: string): string {
  return `${prefix.slice(0, -1)}0`;
}

/** The job of a command has a key of its own, or one that is far back in the queue would stand for it. */
function readyJob(wake: Wake, isCalled: boolean) {
  return { key: `${isCalled ? "called" : "due"}/${wake.session}`, wake, isUrgent: isCalled };
}
