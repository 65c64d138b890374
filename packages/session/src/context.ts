import { InvalidInput } from "./errors.ts";

/** The trace that an invocation belongs to: a `Context` of `@opentelemetry/api`. */
export interface TelemetryContext {
  getValue(key: symbol): unknown;
  setValue(key: symbol, value: unknown): TelemetryContext;
  deleteValue(key: symbol): TelemetryContext;
}

/**
 * What one invocation carries besides its arguments. It is always the last parameter, and never stored.
 * Its signal ends that caller's wait; it never aborts a run.
 */
export interface Context {
  readonly abortSignal: AbortSignal | undefined;
  readonly telemetryContext: TelemetryContext | undefined;
}

/** The context of a call that cannot be cancelled and belongs to no trace. */
export const BACKGROUND_CONTEXT: Context = Object.freeze({
  abortSignal: undefined,
  telemetryContext: undefined,
});

/** Tells a context from options, for a call that may be given either first. */
export function isContext(value: unknown): value is Context {
  return (
    typeof value === "object" && value !== null && ("abortSignal" in value || "telemetryContext" in value)
  );
}

/**
 * A context is always the last argument, so it is where an argument too many ends up: images, options or an id.
 * @throws InvalidInput if `context` is something else, which would otherwise be ignored.
 */
export function checkContext(context: Context): Context {
  const isPlain = (value: unknown) => !!value && Object.getPrototypeOf(value) === Object.prototype;
  if (isContext(context) || (isPlain(context) && Object.keys(context).length === 0)) return context;
  throw new InvalidInput(
    "The call has an argument that it does not take: its last one can only be a Context, such as withAbortSignal(signal) gives. Images go in a message's content, and options in the call's options.",
  );
}

/** The entrance of a public call. @throws InvalidInput, or the reason why the context was cancelled. */
export function enterContext(context: Context): void {
  checkContext(context).abortSignal?.throwIfAborted();
}

/** Derives a context that is cancelled by `signal` as well as by its parent's signal. */
export function withAbortSignal(signal: AbortSignal, parent: Context = BACKGROUND_CONTEXT): Context {
  const abortSignal = parent.abortSignal ? AbortSignal.any([parent.abortSignal, signal]) : signal;
  return Object.freeze({ ...parent, abortSignal });
}

/** Derives a context for work that outlives its caller: the same trace, without the cancellation. */
export function withoutAbortSignal(parent: Context): Context {
  return parent.abortSignal ? Object.freeze({ ...parent, abortSignal: undefined }) : parent;
}

/** Derives a context that belongs to the given trace. */
export function withTelemetryContext(
  telemetryContext: TelemetryContext,
  parent: Context = BACKGROUND_CONTEXT,
): Context {
  return Object.freeze({ ...parent, telemetryContext });
}
