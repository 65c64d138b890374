import { AsyncResource } from "node:async_hooks";
import { type Context, type JsonValue, withAbortSignal } from "@keelson/session";
import type { LiveLane } from "../commit/live-lane.ts";
import { callWithin, detached } from "../events/callback-scope.ts";
import type { CompiledSchema, Parsed } from "../input/schema.ts";
import { effect, type Preparation } from "./step.ts";

/** A schema that is code finds quotes within quotes only once the outer ones are gone. */
const MAX_READINGS = 5;

/** Unwinds a step whose effect was stopped. The drive then looks at its state again. */
export class Interrupted extends Error {
  override readonly name = "Interrupted";
}

/** The application code and timers that one drive has running, and the means to stop waiting for them. */
export class Effects {
  /** For the callbacks among the options: the drive's trace, with a signal that fires on abort and close. */
  readonly context: Context;
  readonly #lane: LiveLane;
  readonly #driveContext: Context;
  readonly #controller = new AbortController();
  readonly #children = new Set<AbortController>();
  readonly #guards = new Set<(error: Interrupted) => void>();
  readonly #timers = new Set<() => void>();
  /** Lanes share commits, and a query within one must still see its own caller's `AsyncLocalStorage`. */
  readonly #scope = new AsyncResource("keelson");
  #abandoned = false;

  constructor(lane: LiveLane, context: Context) {
    this.#lane = lane;
    this.#driveContext = context;
    this.context = withAbortSignal(this.#controller.signal, context);
  }

  /** Fires on abort and close. */
  get signal(): AbortSignal {
    return this.#controller.signal;
  }

  /**
   * Calls application code. It cannot hold the drive for longer than the grace that `stop` gives.
   * @param controller The code's own, which is aborted with the drive's for as long as the code runs.
   * @throws Interrupted once that grace is over, or if the code has failed for a read of the session.
   */
  guard<T>(call: () => T | PromiseLike<T>, controller?: AbortController): T | Promise<T> {
    if (this.#abandoned) throw new Interrupted();
    if (controller) this.#children.add(controller);
    let outcome: T | Promise<T> | undefined;
    try {
      outcome = callWithin(this.#lane, call);
    } finally {
      if (controller && !(outcome instanceof Promise)) this.#children.delete(controller);
    }
    if (outcome instanceof Promise) return this.#await(outcome, controller);
    // The code itself may have closed the harness.
    if (this.#abandoned) throw new Interrupted();
    return outcome;
  }

  #await<T>(outcome: Promise<T>, controller: AbortController | undefined): Promise<T> {
    return new Promise((resolve, reject) => {
      const forget = () => {
        this.#guards.delete(fail);
        if (controller) this.#children.delete(controller);
      };
      const fail = (error: unknown) => {
        forget();
        reject(error);
      };
      this.#guards.add(fail);
      outcome.then(
        (value) => {
          forget();
          resolve(value);
        },
        (error: unknown) => {
          if (this.#guards.has(fail)) this.#lane.shared.faultIfFailedRead(error, this.#driveContext);
          fail(error);
        },
      );
      if (this.#abandoned) fail(new Interrupted());
    });
  }

  /** As `guard`, within a preparation. */
  call<T>(call: () => T | PromiseLike<T>): Preparation<T> {
    return effect(() => this.guard(call));
  }

  /** As `call`, for code that is only asked for a value. */
  query<T>(call: () => T | PromiseLike<T>): Preparation<T> {
    return effect(() => this.#scope.runInAsyncScope(() => this.guard(call)), true);
  }

  /** What a schema makes of a value. One that is only data runs no code of the application's, so it is no effect. */
  *parse(schema: CompiledSchema, value: unknown): Preparation<Parsed> {
    return schema.parseNow?.(value) ?? (yield* this.query(() => schema.parse(value)));
  }

  /** As `parse`, for what a model wrote. */
  read<Json extends JsonValue>(schema: CompiledSchema, given: Json) {
    return readWithSlips(schema, given, (json) => this.parse(schema, json));
  }

  /** A timer that cannot outlive the drive. Returns a function that cancels it. */
  setTimer(callback: () => void, delayMs: number): () => void {
    if (this.#lane.shared.stopped) return () => {};
    const forget = () => {
      this.#timers.delete(forget);
      cancel();
    };
    const cancel = this.#lane.shared.clock.setTimer(() => {
      this.#timers.delete(forget);
      detached(callback);
    }, delayMs);
    this.#timers.add(forget);
    return forget;
  }

  cancelTimers(): void {
    for (const cancel of this.#timers) cancel();
  }

  /** Signals all that is running, and abandons it after `graceMs`, or at once. */
  stop(reason: Error, graceMs?: number): void {
    const controllers = [this.#controller, ...this.#children];
    const abandon = () => {
      this.#abandoned = true;
      for (const reject of this.#guards) reject(new Interrupted());
    };
    if (graceMs === undefined) {
      this.cancelTimers();
      abandon();
    } else {
      this.setTimer(abandon, graceMs);
    }
    detached(() => {
      for (const controller of controllers) controller.abort(reason);
    });
  }
}

/** Parses what a model wrote. If the schema refuses it, its slips are read. `json` is what was parsed. */
export function* readWithSlips<Json extends JsonValue>(
  schema: CompiledSchema,
  given: Json,
  parse: (json: Json) => Preparation<Parsed>,
): Preparation<{ readonly json: Json; readonly parsed: Parsed }> {
  for (let json = given, readings = 0; ; readings++) {
    const parsed = yield* parse(json);
    const next = parsed.ok || readings === MAX_READINGS ? undefined : schema.reread(json, parsed.slips);
    if (next === undefined) return { json, parsed };
    json = next as Json;
  }
}
