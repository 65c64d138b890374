// Gets sessions to workers, through pg-boss.
//
// Why a wake may be lost, late or doubled: what a session needs is never read from a job. Its commands are in the
// mailbox, and its due rows are written by the commits that make them true. A worker looks at those before it opens
// anything, and the sweep queues any session that is in need and unattended. So no job has to share a transaction
// with a commit. `parked_until` only keeps workers off a session for a while, and each opening resets it.
import { randomUUID } from "node:crypto";
import { setImmediate } from "node:timers/promises";
import {
  type Database,
  forEachCall,
  fromCodePoints,
  type PostgresStore,
  WAITING,
} from "@keelson/storage-postgres";
import {
  COMMAND_KINDS,
  DUE_PREFIX,
  MAX_DELAY_MS,
  makesSession,
  OUTBOX_PREFIX,
  type Pause,
  ScanPace,
  timeKey,
  UNTOLD_PREFIX,
} from "keelson/hosting";
import PgBoss from "pg-boss";
import type { Settings } from "./options.ts";
import { addClusterTables, WAKE_QUEUE } from "./schema.ts";
import type { Signals } from "./signals.ts";

/** How often the store is swept, by whichever worker comes first. */
export const SWEEP_INTERVAL_MS = 1000;

/** Asks for a session to be looked at. It may come twice, late or never. */
export interface Wake {
  /** The session's stored name. */
  readonly session: string;
  /** This time has come, whatever the clock of the worker that gets this says. */
  readonly at?: number | undefined;
  /** How often in a row the session could not be opened or run. */
  readonly failures?: number;
}

/** A session that has a command, or work that is due. */
export interface Need {
  readonly sessionId: string;
  /** A live process holds it. */
  readonly held: boolean;
  /** It has a command that makes it if it does not exist. */
  readonly create: boolean;
  /** The number of its newest command, or 0. */
  readonly lastCommand: number;
  /** Where it was parked, unless it has been opened since. */
  readonly pause: Pause | undefined;
}

/** The ranges of the index's keys that `#workBy` gives. */
const work = (firsts: string, pasts: string) => `unnest(${firsts}, ${pasts}) ranges (first, past)`;

const INSPECT = forEachCall(
  "target text, firsts text[], pasts text[], makers text[]",
  `SELECT coalesce(sessions.code_points, waiting.code_points) AS code_points,
    EXISTS (SELECT FROM owners WHERE id = owner AND NOT is_dead(owners)) AS held,
    coalesce(makes, false) AS create, coalesce(last, 0) AS last, missing AS pause
  FROM (SELECT max(number) AS last, max(code_points) AS code_points, bool_or(kind = ANY (makers)) AS makes
    FROM commands WHERE session = target AND ${WAITING}) waiting
  LEFT JOIN sessions ON sessions.id = target
  WHERE last IS NOT NULL OR (parked_until <= now() AND EXISTS (SELECT FROM ${work("firsts", "pasts")}, index_rows
    WHERE session = sessions.number AND place >= first AND place < past))`,
);

const KINDS_THAT_MAKE = COMMAND_KINDS.filter((kind) => makesSession({ kind }));

const PARK = "UPDATE sessions SET parked_until = now() + $2 * interval '1 ms'";

const BEGIN_SWEEP = `WITH turn AS (
    UPDATE last_sweep SET at = now() FROM set_config('synchronous_commit', 'off', true)
    WHERE at < now() - interval '${SWEEP_INTERVAL_MS * 0.9} ms' RETURNING at),
  forgotten AS (DELETE FROM commands WHERE number = ANY (ARRAY(SELECT number FROM commands
    WHERE reply IS NOT NULL AND replied_at < (SELECT at FROM turn) - interval '1 hour' ORDER BY replied_at LIMIT 10000
    FOR UPDATE SKIP LOCKED))),
  lapsed AS (DELETE FROM commands WHERE reply IS NULL AND replied_at < (SELECT at FROM turn) - interval '1 hour')
  SELECT evict_dead_owners($1) FROM turn`;

/** A session that is due has a job on its way, which gets this long to arrive. */
const JOB_GRACE_MS = 5000;

const FIND_UNATTENDED = `(SELECT id AS session, false AS called FROM ${work("$1::text[]", "$2::text[]")}, LATERAL (
    SELECT id FROM index_rows JOIN sessions ON number = index_rows.session
    WHERE place >= first AND place < past AND parked_until < now() - interval '${JOB_GRACE_MS} ms'
      AND NOT EXISTS (SELECT FROM owners WHERE id = owner)
    ORDER BY place LIMIT 2000) due)
  UNION (SELECT DISTINCT session, true FROM commands WHERE ${WAITING} AND NOT EXISTS (
    SELECT FROM sessions JOIN owners ON owners.id = owner WHERE sessions.id = session) LIMIT 2000)`;

/** The queue of sessions that need a worker. */
export class Wakes {
  readonly #boss: PgBoss;
  readonly #store: PostgresStore;
  readonly #database: Database;
  readonly #signals: Signals;
  readonly #settings: Settings;
  readonly #pace = new ScanPace();
  /** The jobs of one turn of the event loop share a statement. */
  readonly #ready: ReturnType<typeof readyJob>[] = [];
  #queuing = Promise.resolve();
  #searchAt = 0;
  #fetches = 0;

  constructor(store: PostgresStore, signals: Signals, settings: Settings) {
    const { database } = store;
    this.#store = store;
    this.#database = database;
    this.#signals = signals;
    this.#settings = settings;
    this.#boss = new PgBoss({
      db: { executeSql: async (text, values) => ({ rows: await database.query(text, values) }) },
      schema: database.settings.schema,
      schedule: false,
      // This is when the jobs of a worker that died are handed out again.
      maintenanceIntervalSeconds: 5,
    });
    this.#boss.on("error", settings.report);
  }

  async start(): Promise<void> {
    await this.#boss.start();
    await addClusterTables(this.#store);
  }

  stop(): Promise<void> {
    return this.#boss.stop({ graceful: false });
  }

  /** What the session needs now, if anything. */
  async inspect({ session, at = 0 }: Wake): Promise<Need | undefined> {
    type Row = { code_points: number[]; held: boolean; create: boolean; last: number; pause: string | null };
    const [firsts, pasts] = this.#workBy(Math.max(Date.now(), at));
    const [row] = await this.#database.gather<Row>(INSPECT, {
      target: session,
      firsts,
      pasts,
      makers: KINDS_THAT_MAKE,
    });
    return (
      row && {
        sessionId: fromCodePoints(row.code_points),
        held: row.held,
        create: row.create,
        lastCommand: row.last,
        pause: parsePause(row.pause),
      }
    );
  }

  /** Queues a session for any worker that has room. One whose caller waits goes before those that are only due. */
  queue(wake: Wake, { lastCommand }: Need): Promise<void> {
    this.#ready.push(readyJob(wake, lastCommand > 0));
    if (this.#ready.length === 1)
      this.#queuing = setImmediate().then(() => this.#insert(this.#ready.splice(0)));
    return this.#queuing;
  }

  /** Keeps workers off a session that is still held until it has something to do, and queues a wake for then. */
  async park(session: string, owner: string, lastSeq: number, pause: Pause, now: number): Promise<void> {
    // A row that is due and that no drive takes away must not have the session opened again and again.
    const wakeAt = pause.wakeAt ?? (pause.stalled ? now + MAX_DELAY_MS : undefined);
    if (wakeAt === undefined) return;
    const delayMs = Math.max(0, wakeAt - now);
    // What is blocked or refused commits nothing, so this is all that tells other nodes why it stands still.
    await this.#database.query(`${PARK}, missing = $3 WHERE id = $1 AND owner = $4 AND last_seq = $5`, [
      session,
      // The index keeps workers off any other session, and a worker with a new `onWait` may have work in it.
      pause.stalled ? delayMs : Math.min(delayMs, JOB_GRACE_MS),
      pause.stalled ? JSON.stringify(pause) : null,
      owner,
      lastSeq,
    ]);
    await this.#queueLater({ session, at: pause.wakeAt }, delayMs);
  }

  /** Keeps workers off a session that has failed, for a while. */
  async backOff(wake: Wake, delayMs: number): Promise<void> {
    await this.#database.query(`${PARK} WHERE id = $1 AND owner IS NULL`, [wake.session, delayMs]);
    await this.#queueLater(wake, delayMs);
  }

  /** Hands up to `count` wakes to `handle`. If it rejects or this process dies, pg-boss delivers them again. */
  async receive(count: number, handle: (wake: Wake) => Promise<void>): Promise<number> {
    const jobs = await this.#boss.fetch<{ wake: string }>(WAKE_QUEUE, {
      batchSize: count,
      // Every other fetch takes the oldest, so that a flood of commands cannot starve what is due either.
      priority: this.#fetches++ % 2 === 0,
    });
    await Promise.all(jobs.map(({ data }) => handle(JSON.parse(data.wake))));
    if (jobs.length > 0)
      await this.#boss.deleteJob(
        WAKE_QUEUE,
        jobs.map(({ id }) => id),
      );
    return jobs.length;
  }

  /** Frees the sessions of dead processes, and queues those that need a worker and have none. */
  async sweep(): Promise<void> {
    if ((await this.#database.query(BEGIN_SWEEP, [this.#store.owner.id])).length === 0) return;
    const startedAt = performance.now();
    if (startedAt < this.#searchAt) return;
    const found = await this.#database.query<{ session: string; called: boolean }>(
      FIND_UNATTENDED,
      this.#workBy(Date.now() - JOB_GRACE_MS),
    );
    // The rows of stalled sessions stay due, and each search reads past them.
    this.#searchAt = startedAt + this.#pace.restAfter(performance.now() - startedAt);
    await this.#insert(found.map(({ session, called }) => readyJob({ session }, called)));
  }

  async #insert(jobs: readonly ReturnType<typeof readyJob>[]): Promise<void> {
    if (jobs.length === 0) return;
    // In one order, so that two nodes that queue the same sessions cannot deadlock.
    await this.#boss.insert(jobs.toSorted((a, b) => (a.singletonKey < b.singletonKey ? -1 : 1)));
    this.#signals.send("job");
  }

  /** Where the ranges of the rows that are work by this time start and end. An outbox with no handler here is no work. */
  #workBy(time: number): [firsts: string[], pasts: string[]] {
    const { onResult, onWait } = this.#settings;
    const ranges: [string, string][] = [
      [DUE_PREFIX, OUTBOX_PREFIX],
      [onResult ? OUTBOX_PREFIX : after(OUTBOX_PREFIX), DUE_PREFIX + timeKey(time + 1)],
    ];
    if (onWait) ranges.push([UNTOLD_PREFIX, after(UNTOLD_PREFIX)]);
    return [ranges.map(([first]) => first), ranges.map(([, past]) => past)];
  }

  async #queueLater(wake: Wake, delayMs: number): Promise<void> {
    // A session is parked after each visit, and needs only one job for the same time.
    const key = wake.at === undefined || wake.failures ? randomUUID() : `${wake.at}/${wake.session}`;
    const { name, data, singletonKey } = job(wake, key);
    await this.#boss.send(name, data, { singletonKey, startAfter: Math.ceil(delayMs) / 1000 });
  }
}

/** Reads the column `missing`, which holds the whole pause of a session that was parked while it was stalled. */
export function parsePause(stored: string | null): Pause | undefined {
  return stored === null ? undefined : JSON.parse(stored);
}

/** A key that sorts after all those with a prefix that ends in a slash. */
function after(prefix: string): string {
  return `${prefix.slice(0, -1)}0`;
}

/** The wake is text inside the job, as in the jobs that earlier releases queued. */
function job(wake: Wake, singletonKey: string) {
  return { name: WAKE_QUEUE, singletonKey, data: { wake: JSON.stringify(wake) } };
}

/** The job of a command has a key of its own, or one that is far back in the queue would stand for it. */
function readyJob(wake: Wake, isCalled: boolean) {
  return { ...job(wake, `${isCalled ? "called" : "due"}/${wake.session}`), priority: isCalled ? 1 : 0 };
}
