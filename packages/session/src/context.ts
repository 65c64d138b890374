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
