import { type AgentHarness, type EventOf, openRuns } from "@keelson/runtime";
import { BACKGROUND_CONTEXT, type Context, withoutAbortSignal } from "@keelson/session";

/** The events after which there may be work. */
const EVENTS = [
  "run_start",
  "compaction_start",
  "navigation_start",
  "run_resume",
  "run_end",
  "operation_abort",
  "timer_update",
] as const;

interface Listener {
  /** Whether the driver itself is driving this run. */
  isDriving(runId: string | undefined): boolean;
  /** @param mayUnblock A run that backs off may be able to move now. It can be another than the event's, its parent. */
  onNews(mayUnblock: boolean): void;
}

/** Tells a driver when its session may have new work, and keeps the trace of the call that made it. */
export class News {
  readonly #listener: Listener;
  readonly #contexts = new Map<string, Context>();
  /** How many waits each lane was last seen with, unless it had none. */
  readonly #waitCounts = new Map<string, number>();

  constructor(harness: AgentHarness, listener: Listener) {
    this.#listener = listener;
    for (const { lane, waits } of openRuns(harness))
      if (waits.length > 0) this.#waitCounts.set(lane, waits.length);
    for (const type of EVENTS) harness.events.on(type, (event, context) => this.#hear(event, context));
    harness.events.on("operation_update", (event, context) => this.#hearOfWaits(event, context));
  }

  /** The trace for the next drive of a lane. */
  takeContext(lane: string): Context {
    const context = this.#contexts.get(lane) ?? BACKGROUND_CONTEXT;
    this.#contexts.delete(lane);
    return context;
  }

  #hear({ type, lane, runId }: EventOf<(typeof EVENTS)[number]>, context: Context): void {
    // Only a drive by somebody else is news. Joining it is how the driver learns where it leaves the run.
    if (type === "run_resume" && this.#listener.isDriving(runId)) return;
    if (type === "run_end") this.#contexts.delete(lane);
    // What a timer begins is no part of the call that set it.
    else if (type !== "timer_update") this.#contexts.set(lane, withoutAbortSignal(context));
    this.#listener.onNews(type === "operation_abort");
  }

  /** Whatever ends a wait, be it a decision, a result, a signal or a message, shows as an update with fewer waits. */
  #hearOfWaits({ lane, waits = [] }: EventOf<"operation_update">, context: Context): void {
    const before = this.#waitCounts.get(lane) ?? 0;
    if (waits.length > 0) this.#waitCounts.set(lane, waits.length);
    else this.#waitCounts.delete(lane);
    if (waits.length >= before) return;
    this.#contexts.set(lane, withoutAbortSignal(context));
    this.#listener.onNews(true);
  }
}
