// A request does not say whose it is, and a hook that told the provider would keep commits from being shared.
import type { Context } from "@keelson/session";
import { type Attributes, type Span, type Tracer, trace } from "@opentelemetry/api";

const IDS = { traceId: "1".repeat(32), spanId: "1".repeat(16), traceFlags: 0 };

/** The attributes of each span and of those above it. */
const inherited = new WeakMap<Span, Attributes>();
const attributesOf = (span: Span | undefined) => span && inherited.get(span);

const tracer: Tracer = {
  startSpan(_, options, parent) {
    const span = trace.wrapSpanContext(IDS);
    inherited.set(span, { ...attributesOf(parent && trace.getSpan(parent)), ...options?.attributes });
    return span;
  },
  startActiveSpan() {
    throw new Error("The runtime passes its context on, and has no active span.");
  },
};
trace.setGlobalTracerProvider({ getTracer: () => tracer });

/** The lane and the run that a port's context belongs to. */
export function runOf({ telemetryContext }: Context) {
  const attributes = attributesOf(telemetryContext && trace.getSpan(telemetryContext));
  return { lane: String(attributes?.["keelson.lane"]), runId: String(attributes?.["keelson.run.id"]) };
}
