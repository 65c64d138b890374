// A request does not say whose it is, and a hook that told the provider would keep commits from being shared.
import { trace } from "@opentelemetry/api";

const IDS = { traceId: "1".repeat(32), spanId: "1".repeat(16), traceFlags: 0 };

const startSpan = (_, { attributes }, parent) =>
  Object.assign(trace.wrapSpanContext(IDS), {
    attributes: { ...trace.getSpan(parent)?.attributes, ...attributes },
  });
trace.setGlobalTracerProvider({ getTracer: () => ({ startSpan }) });

/** The lane and the run that a port's context belongs to. */
export function runOf({ telemetryContext }) {
  const { attributes } = trace.getSpan(telemetryContext);
  return { lane: attributes["keelson.lane"], runId: attributes["keelson.run.id"] };
}
