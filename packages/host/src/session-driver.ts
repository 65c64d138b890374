// The driver keeps no account of what a run waits for. It asks the harness which runs are due, each time that anything
// happens, so it does not matter who left a run waiting. All that it remembers is what has failed, and how often.
//
// It cannot spin. A drive either moves its run or leaves it waiting for a later time, and a run that is still due
// after a drive backs off as one that failed does. The end of a wait, an abort, `reconsider` or a new driver gives it
// one early try.
import { addresses, earliest, hasEnded, type MissingIdentityInfo, type Wait } from "@keelson/core/internal";
import {
  type AgentHarness,
  type Clock,
  deliverDue,
  HookFailed,
  isHookName,
  MissingIdentities,
  nextTimerAt,
  type OpenRun,
  type OutboxShelf,
  openRuns,
  questionShelf,
  resultShelf,
  systemClock,
} from "@keelson/runtime";
import { DUE_PREFIX, dueRow, indexRow, MAIN_LANE } from "@keelson/session";
import { News } from "./news.ts";
import type { Handlers } from "./options.ts";
import { reportOutages } from "./outage.ts";
import { Outbox, type OutboxBackoff } from "./outbox.ts";
import { type Backoff, Tasks } from "./tasks.ts";
import { Alarm } from "./timing.ts";

/** How a session stands when nothing in it can move. It is plain JSON, so it can be stored. */
export interface Pause {
  /** When to drive it again. Without it, only a command can move the session. */
  readonly wakeAt?: number | undefined;
  /** A run waits for a person, a signal or a time of its own. That may take days, so let go of the session at once. */
  readonly isWaiting: boolean;
  /** The index calls the session due, or something in it backs off. Wake it by `wakeAt`, and not by the index. */
  readonly stalled: boolean;
  /** The models and tools that its runs lack, if any. */
  readonly missing?: readonly MissingIdentityInfo[] | undefined;
  /** What the next driver goes on from. */
  readonly backoffs: Readonly<Record<string, Backoff>>;
  /** The backoffs of what `onResult` and `onWait` have refused, if they have. They are few, however many the items. */
  readonly refused?: Readonly<Partial<Record<keyof Handlers, readonly OutboxBackoff[]>>> | undefined;
}

/** The options of a `SessionDriver`. Its `onResult` needs a harness with `outbox: true`. */
export interface SessionDriverOptions extends Handlers {
  /** Hears of a failed hook or handler, of a signal that fits no wait, and of a missing model or tool. */
  readonly onError: (error: unknown) => void;
  /** Hears that there may be work, for which `drive` must be running. */
  readonly onWork?: () => void;
  /** Hears that the harness has stopped. Close it, and open the session again later. */
  readonly onFault?: (error: unknown, driver: SessionDriver) => void;
  /** Where this session last paused. Without it, backoffs start again. */
  readonly previous?: Pause | undefined;
  readonly clock?: Clock;
}

/** A provider's waits are mostly short, and a child's are listed beside it. */
const BRIEF_WAITS = new Set<Wait["kind"]>(["retry", "deferred", "child"]);
/** Looking at this many runs takes about a fifth of a millisecond. */
const RUNS_PER_MS_OF_REST = 32;
const RUN = "run/";
const TIMERS = "timers";

/** The keys of the due rows that stand for results in an outbox start with this. */
export const OUTBOX_PREFIX = addresses.resultDue("").key;
/** The keys of the rows that stand for what `onWait` has still to hear start with this. */
export const UNTOLD_PREFIX = addresses.untold().key;
const EARLY_PREFIX = dueRow(0, "lane/").key;

/** Does all the pending work of one open session: its lanes' operations, its timers and its outboxes. */
export class SessionDriver {
  readonly harness: AgentHarness;
  /** The clock that its pauses go by. */
  readonly clock: Clock;
  readonly #options: SessionDriverOptions;
  readonly #outboxes = new Map<keyof Handlers, Pick<Outbox<unknown>, keyof Outbox<unknown>>>();
  /** Each run is a task, and so is each outbox and the delivery of timers. */
  readonly #tasks: Tasks;
  readonly #news: News;
  /** The keys of the session's due rows that were past when they were last read. */
  #overdue: string[] | undefined;
  /** The runs that it found open and has not driven since. Only their rows can be a migration's. */
  readonly #inherited: Set<string>;
  #driving: Promise<Pause> | undefined;
  #changed = false;
  #interrupt = () => {};

  /** It listens to the harness from now on, and starts nothing until `drive`. */
  constructor(harness: AgentHarness, options: SessionDriverOptions) {
    this.harness = harness;
    this.#options = options;
    this.clock = options.clock ?? systemClock;
    const { onResult, onWait, previous } = options;
    this.#tasks = new Tasks(this.clock, previous?.backoffs);
    this.#inherited = new Set(openRuns(harness).map(keyOf));
    if (onResult) this.#addOutbox("onResult", resultShelf(harness.session), onResult);
    if (onWait) this.#addOutbox("onWait", questionShelf(harness.session), onWait);
    this.#news = new News(harness, {
      isDriving: (runId) => this.#tasks.isRunning(RUN + runId),
      onNews: (mayUnblock) => this.#announceWork(mayUnblock),
    });
    harness.events.on("handler_error", ({ handler, error }) => {
      // A throw in `before_drive` rejects the drive, and is reported from there.
      if (handler !== "before_drive" && isHookName(handler)) options.onError(new HookFailed(handler, error));
    });
    harness.events.on("wait_error", ({ error }) => options.onError(new Error(error)));
    reportOutages(harness, options.onError);
    // The event has only the text. Any call to a faulted harness gives the error itself.
    harness.events.on("fault", () => {
      harness.inspectExecution().catch((error: unknown) => options.onFault?.(error, this));
    });
  }

  /**
   * Drives until nothing runs and nothing is due, taking on work that arrives meanwhile. It never sleeps through a
   * wait while it has nothing else to do. A second call joins the first.
   * @throws HarnessFault or Closed. Then close the harness, and open the session again.
   */
  drive(): Promise<Pause> {
    this.#change();
    this.#driving ??= this.#loop();
    return this.#driving;
  }

  /** Starts no new effect, waits for the running ones, and delivers the results of the runs that ended meanwhile. */
  async drain(timeoutMs: number): Promise<void> {
    await this.harness.drain({ timeoutMs });
    await this.drive();
  }

  /** Gives one more try to each run that backs off. */
  reconsider(): void {
    this.#tasks.reconsider();
    this.#change();
  }

  #addOutbox<Item>(
    name: keyof Handlers,
    shelf: OutboxShelf<Item>,
    handler: (item: Item, sessionId: string) => unknown,
  ): void {
    const { id, lastSeq } = this.harness.session;
    const outbox = new Outbox(shelf, (item) => handler(item, id), {
      lastSeq,
      onAdded: () => this.#announceWork(),
      onError: this.#options.onError,
      hasStopped: () => this.#hasStopped(),
      clock: this.clock,
      previous: this.#options.previous?.refused?.[name] ?? [],
    });
    this.#outboxes.set(name, outbox);
  }

  #announceWork(mayUnblock = false): void {
    if (mayUnblock) this.#tasks.reconsider();
    this.#change();
    this.#options.onWork?.();
  }

  async #loop(): Promise<Pause> {
    try {
      // The caller has stored this promise by the time that the loop can end.
      await undefined;
      while (true) {
        this.#changed = false;
        const now = this.clock.now();
        const runs = openRuns(this.harness);
        const wakeAt = this.#startWhatIsDue(runs, now);
        if (this.#tasks.isRunning()) {
          if (!this.#changed) await this.#sleep(wakeAt);
          if (runs.length > 1) await this.#rest(runs.length, now);
          continue;
        }
        const pause = await this.#pause(runs, wakeAt, now);
        if (!this.#changed && !runs.some((run) => this.#needsDrive(run, now))) return pause;
      }
    } finally {
      this.#driving = undefined;
    }
  }

  /** Each look goes through all the runs, so those that move together share one, and many runs space the looks out. */
  async #rest(runCount: number, lookedAt: number): Promise<void> {
    const { clock } = this;
    // A clock with no turns is a test's, whose time stands still.
    if (!clock.nextTurn) return;
    const restMs = Math.floor(runCount / RUNS_PER_MS_OF_REST) - Math.abs(clock.now() - lookedAt);
    await (restMs > 0 ? new Promise<void>((resolve) => clock.setTimer(resolve, restMs)) : clock.nextTurn());
  }

  /** Gives the time at which the next task is due. */
  #startWhatIsDue(runs: readonly OpenRun[], now: number): number | undefined {
    const workAt = new Map(runs.map((run) => [keyOf(run), run.dueAt]));
    for (const [key, outbox] of this.#outboxes) workAt.set(key, outbox.retryAt);
    const timerAt = nextTimerAt(this.harness);
    workAt.set(TIMERS, timerAt);
    this.#tasks.keepOnly(workAt);
    this.#startIfDue(TIMERS, timerAt !== undefined && timerAt <= now, now, () => deliverDue(this.harness));
    for (const run of runs)
      if (this.#needsDrive(run, now)) this.#start(keyOf(run), () => this.#driveRun(run, now));
    for (const [key, outbox] of this.#outboxes)
      this.#startIfDue(key, outbox.hasWork(now), now, () => outbox.deliver());
    return this.#tasks.wakeAt(workAt);
  }

  #startIfDue(key: string, hasWork: boolean, now: number, work: () => Promise<void>): void {
    if (this.#tasks.isDue(key, hasWork, now))
      this.#start(key, () => work().then(() => this.#tasks.succeeded(key)));
  }

  #needsDrive(run: OpenRun, now: number): boolean {
    // A migration leaves rows that are early, and a drive puts them right.
    const early = this.#overdue?.some((key) => !key.startsWith(OUTBOX_PREFIX)) ?? false;
    const hasWork = canMove(run, now) || (early && this.#inherited.has(keyOf(run)));
    return this.#tasks.isDue(keyOf(run), hasWork, now);
  }

  async #pause(runs: readonly OpenRun[], wakeAt: number | undefined, now: number): Promise<Pause> {
    const { backoffs } = this.#tasks;
    const refused = [...this.#outboxes]
      .map(([name, outbox]) => [name, outbox.backoffs] as const)
      .filter(([, groups]) => groups.length > 0);
    const backsOff = Object.keys(backoffs).length > 0 || refused.length > 0;
    // What backs off is stalled whatever the rows say, so they are not read again until that is over.
    if (!this.#overdue || (this.#overdue.length > 0 && !backsOff))
      this.#overdue = await this.#readOverdue(backsOff ? EARLY_PREFIX : DUE_PREFIX, now);
    const missing = Object.values(backoffs).flatMap((backoff) => backoff.missing ?? []);
    return {
      wakeAt,
      isWaiting: runs.some(({ waits }) => waits.some(({ kind }) => !BRIEF_WAITS.has(kind))),
      stalled: this.#overdue.length > 0 || backsOff,
      missing: missing.length > 0 ? missing : undefined,
      backoffs,
      refused: refused.length > 0 ? Object.fromEntries(refused) : undefined,
    };
  }

  /** A result that nobody is here to take is no work. */
  async #readOverdue(prefix: string, now: number): Promise<string[]> {
    const keys: string[] = [];
    for await (const { key, value } of this.harness.session.walkValues(indexRow<number>(prefix)))
      if (value <= now && (this.#options.onResult || !key.startsWith(OUTBOX_PREFIX))) keys.push(key);
    return keys;
  }

  #start(key: string, task: () => Promise<void>): void {
    void this.#tasks
      .run(key, () => task().catch((error: unknown) => this.#fail(key, error)))
      .finally(() => this.#change());
  }

  async #driveRun(run: OpenRun, now: number): Promise<void> {
    const { lane, operationId, waits } = run;
    const key = keyOf(run);
    this.#inherited.delete(key);
    const context = this.#news.takeContext(lane);
    const pollDeferred = waits.some(({ kind }) => kind === "deferred") && (run.dueAt ?? now) <= now;
    // To ask for a lane is to wait for a sync, and a request can go out while its message is being synced.
    const handle = lane === MAIN_LANE ? this.harness : await this.harness.lane(lane);
    const driven = await handle.drive({ operationId, pollDeferred }, context);
    if (driven.ok && hasEnded(driven.value)) return;
    const after = openRuns(this.harness, lane).find((open) => open.operationId === operationId);
    if (driven.ok && driven.value.kind === "suspended" && driven.value.reason === "missing_identities") {
      // Beside the call that is blocked, another may have a time of its own.
      const orAt = earliest(after?.waits.map(({ until = 0 }) => (until > now ? until : undefined)) ?? []);
      return this.#fail(key, new MissingIdentities(lane, driven.value.missing), orAt);
    }
    if (after && canMove(after, now) && this.#tasks.wasTried(key)) this.#tasks.failed(key);
    else this.#tasks.succeeded(key);
  }

  #fail(key: string, error: unknown, orAt?: number): void {
    // What stopped the harness is for the caller of `drive` to report.
    if (this.#hasStopped()) return;
    this.#tasks.failed(key, orAt, error instanceof MissingIdentities ? error.missing : undefined);
    this.#options.onError(error);
  }

  #hasStopped(): boolean {
    try {
      openRuns(this.harness, MAIN_LANE);
      return false;
    } catch {
      return true;
    }
  }

  #change(): void {
    this.#changed = true;
    this.#interrupt();
  }

  async #sleep(until: number | undefined): Promise<void> {
    const alarm = new Alarm(this.clock, () => this.#interrupt());
    await new Promise<void>((resolve) => {
      this.#interrupt = resolve;
      alarm.set(until);
    });
    alarm.set(undefined);
  }
}

function canMove({ status, dueAt }: OpenRun, now: number): boolean {
  return status === "running" || (dueAt !== undefined && dueAt <= now);
}

function keyOf({ operationId }: OpenRun): string {
  return RUN + operationId;
}
