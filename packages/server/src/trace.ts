import { defaultTextMapGetter, defaultTextMapSetter, ROOT_CONTEXT } from "@opentelemetry/api";
import { W3CTraceContextPropagator } from "@opentelemetry/core";
import type { Context } from "keelson";
import { BACKGROUND_CONTEXT, withTelemetryContext } from "keelson/core";

const propagator = new W3CTraceContextPropagator();

/** `traceparent` and `tracestate`. */
export type TraceCarrier = Record<string, string>;

/** A context's trace as it crosses the wire, if it has one. */
export function injectTrace(context: Context | undefined): TraceCarrier | undefined {
  if (!context?.telemetryContext) return undefined;
  const carrier: TraceCarrier = {};
  propagator.inject(context.telemetryContext, carrier, defaultTextMapSetter);
  return carrier.traceparent ? carrier : undefined;
}

/** A fresh context in the carrier's trace. A malformed trace is ignored, as the standard asks. */
export function extractTrace(carrier: TraceCarrier | undefined): Context {
  const extracted = propagator.extract(ROOT_CONTEXT, carrier, defaultTextMapGetter);
  return extracted === ROOT_CONTEXT ? BACKGROUND_CONTEXT : withTelemetryContext(extracted);
}
