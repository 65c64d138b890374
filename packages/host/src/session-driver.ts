import { hasEnded, type MissingIdentityInfo } from "@keelson/core";
import {
  type AgentHarness,
  type Clock,
  HookFailed,
  isHookName,
  MissingIdentities,
  systemClock,
} from "@keelson/runtime";
import { BACKGROUND_CONTEXT, type Context, withoutAbortSignal } from "@keelson/session";
import type { ResultHandler } from "./options.ts";
import { earliest, retryAt } from "./timing.ts";
import { operationOf, wakeTime } from "./wake-time.ts";

interface Wait {
  readonly at?: number | undefined;
  readonly failures?: number;
  readonly approval?: boolean;
  readonly missing?: MissingIdentityInfo | undefined;
}

/** Where a session came to rest. It is plain JSON, so it can travel in a queued job. */
export interface Rest {
  /** When to drive it again. Without it, only a message, a decision or an abort can move the session. */
  readonly wakeAt?: number | undefined;
  /** A call waits for a decision. */
  readonly awaitsApproval: boolean;
  /** The backoffs and poll times that the next driver goes on from. */
  readonly waits: Readonly<Record<string, Wait>>;
}

/** The models and tools that a session lacked when it came to rest, for a `View`. */
export function missingAt(rest: Rest | undefined): MissingIdentityInfo[] {
  return Object.values(rest?.waits ?? {}).flatMap((wait) => wait.missing ?? []);
}

/** The options of a `SessionDriver`. */
export interface SessionDriverOptions {
  /** Needs a harness with `outbox: true`. */
  readonly onResult?: ResultHandler | undefined;
  /** Hears of a failed hook or `onResult`, and of a missing model or tool. */
  readonly onError: (error: unknown) => void;
  /** Hears that a message, a decision or an abort has made work, for which `drive` must be running. */
  readonly onWork?: () => void;
  /** Where this session last rested. Without it, whatever was backing off is tried at once. */
  readonly previous?: Rest | undefined;
  readonly clock?: Clock;
}

const RUN = "run/";
const RESULT = "result/";

/** Does all the pending work of one open session: its lanes' operations, and the results in its outbox. */
export class SessionDriver {
  readonly #harness: AgentHarness;
  readonly #options: SessionDriverOptions;
  readonly #clock: Clock;
  /** By `run/` or `result/` and the operation's id. */
  readonly #waits: Map<string, Wait>;
  /** The keys of what is under way. The whole outbox is one task. */
  readonly #tasks = new Set<string>();
  /** The keys of the tasks that have run since the last event that could concern them. */
  readonly #seen = new Set<string>();
  /** The trace of the call that last made work on each lane. */
  readonly #contexts = new Map<string, Context>();
  #driving: Promise<Rest> | undefined;
  #changed = false;
  #interrupt = () => {};

  /** It listens to the harness from now on, and starts nothing until `drive`. */
  constructor(harness: AgentHarness, options: SessionDriverOptions) {
    this.#harness = harness;
    this.#options = options;
    this.#clock = options.clock ?? systemClock;
    this.#waits = new Map(Object.entries(options.previous?.waits ?? {}));
    const notice = ({ lane }: { readonly lane: string }, context: Context) => {
      this.#contexts.set(lane, withoutAbortSignal(context));
      this.#change();
      options.onWork?.();
    };
    for (const type of ["run_start", "compaction_start", "navigation_start"] as const) {
      harness.events.on(type, notice);
    }
    for (const type of ["approval_decided", "operation_abort"] as const) {
      harness.events.on(type, (event, context) => {
        // The event may be a subagent's, and it is the lane at the root that has to be driven.
        this.#seen.clear();
        notice(event, context);
      });
    }
    harness.events.on("handler_error", ({ handler, error }) => {
      // A throw in `before_drive` rejects the drive, and is reported from there.
      if (handler !== "before_drive" && isHookName(handler)) options.onError(new HookFailed(handler, error));
    });
    harness.events.on("run_end", (event, context) => {
      this.#seen.delete(RESULT);
      notice(event, context);
    });
  }

  /**
   * Drives until nothing runs and nothing is due, taking on work that arrives meanwhile. It never sleeps through a
   * wait while it has nothing else to do. A second call joins the first.
   * @throws HarnessFault or Closed. Then close the harness, and open the session again.
   */
  drive(): Promise<Rest> {
    this.#change();
    this.#driving ??= this.#loop();
    return this.#driving;
  }

  async #loop(): Promise<Rest> {
    try {
      while (true) {
        this.#changed = false;
        await this.#startWhatIsDue();
        if (this.#changed) continue;
        const waiting = [...this.#waits].filter(([key]) => !this.#tasks.has(taskOf(key)));
        const wakeAt = earliest(waiting.map(([, { at }]) => at));
        if (this.#tasks.size === 0) {
          const awaitsApproval = waiting.some(([, { approval }]) => approval);
          return { wakeAt, awaitsApproval, waits: Object.fromEntries(waiting) };
        }
        await this.#sleep(wakeAt);
      }
    } finally {
      this.#driving = undefined;
    }
  }

  async #startWhatIsDue(): Promise<void> {
    const lanes = await this.#harness.lanes();
    const wanted = new Map<string, () => Promise<void>>();
    for (const { name, operation } of lanes) {
      // A subagent's run is resumed by the call that it works for.
      if (!operation || operation.parent) continue;
      wanted.set(RUN + operation.id, () => this.#driveLane(name, operation.id));
    }
    const { onResult } = this.#options;
    if (onResult) wanted.set(RESULT, () => this.#deliver(onResult));

    for (const key of this.#seen) if (!wanted.has(key)) this.#seen.delete(key);
    for (const key of this.#waits.keys()) {
      if (!wanted.has(taskOf(key))) this.#waits.delete(key);
      else if (!this.#tasks.has(taskOf(key)) && this.#isDue(key)) this.#seen.delete(taskOf(key));
    }
    for (const [key, task] of wanted) {
      if (this.#tasks.has(key) || this.#seen.has(key)) continue;
      this.#tasks.add(key);
      this.#seen.add(key);
      void task()
        .catch((error: unknown) => this.#backOff(key, error))
        .finally(() => {
          this.#tasks.delete(key);
          this.#change();
        });
    }
  }

  async #driveLane(name: string, operationId: string): Promise<void> {
    const key = RUN + operationId;
    const lane = await this.#harness.lane(name);
    const drivenAt = this.#clock.now();
    const operation = await operationOf(lane);
    const context = this.#contexts.get(name) ?? BACKGROUND_CONTEXT;
    this.#contexts.delete(name);
    // Driving a deferred response before its time would only push that time back.
    const early = this.#waits.get(key)?.at !== undefined && !this.#isDue(key);
    if (operation?.deferred && operation.status === "resumable" && early) return;

    const pollDeferred = operation?.deferred !== undefined;
    const driven =
      operation?.status === "waiting" ? undefined : await lane.drive({ operationId, pollDeferred }, context);
    // A harness that is draining refuses, and leaves the operation to the next process.
    if (driven && (!driven.ok || hasEnded(driven.value))) return void this.#waits.delete(key);
    const suspension = driven?.value.kind === "suspended" ? driven.value : undefined;
    const at = await wakeTime(this.#harness, name, suspension, { drivenAt, now: this.#clock.now() });
    if (suspension?.reason === "missing_identities") {
      return this.#backOff(key, new MissingIdentities(name, suspension.missing), at);
    }
    this.#waits.set(key, { at, approval: !driven || suspension?.reason === "approval" });
  }

  /** Each result backs off alone, so one that the application cannot take holds up no other. */
  async #deliver(onResult: ResultHandler): Promise<void> {
    const results = await this.#harness.unacknowledgedResults();
    const keys = new Set(results.map(({ runId }) => RESULT + runId));
    for (const key of this.#waits.keys())
      if (taskOf(key) === RESULT && !keys.has(key)) this.#waits.delete(key);
    for (const result of results) {
      const key = RESULT + result.runId;
      if (this.#waits.has(key) && !this.#isDue(key)) continue;
      if (await this.#hasStopped()) return;
      try {
        await onResult(result, this.#harness.session.id);
        await this.#harness.acknowledgeResult(result.runId);
        this.#waits.delete(key);
      } catch (error) {
        await this.#backOff(key, error);
      }
    }
  }

  async #backOff(key: string, error: unknown, orAt?: number): Promise<void> {
    // What stopped the harness is for the caller of `drive` to report.
    if (await this.#hasStopped()) return;
    const failures = (this.#waits.get(key)?.failures ?? 0) + 1;
    const missing = error instanceof MissingIdentities ? error.missing : undefined;
    this.#waits.set(key, { at: earliest([retryAt(failures, this.#clock), orAt]), failures, missing });
    this.#options.onError(error);
  }

  #hasStopped(): Promise<boolean> {
    return this.#harness.inspectExecution().then(
      () => false,
      () => true,
    );
  }

  #isDue(key: string): boolean {
    return (this.#waits.get(key)?.at ?? Number.POSITIVE_INFINITY) <= this.#clock.now();
  }

  #change(): void {
    this.#changed = true;
    this.#interrupt();
  }

  async #sleep(until: number | undefined): Promise<void> {
    let cancel = () => {};
    await new Promise<void>((resolve) => {
      this.#interrupt = resolve;
      if (until !== undefined) cancel = this.#clock.setTimer(resolve, until - this.#clock.now());
    });
    cancel();
  }
}

function taskOf(key: string): string {
  return key.startsWith(RESULT) ? RESULT : key;
}
