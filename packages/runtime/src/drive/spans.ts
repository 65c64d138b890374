import type { LaneState, ModelResponse, SettledOutcome, ToolCallIdentity } from "@keelson/core/internal";
import { type AssistantMessage, type Context, withTelemetryContext } from "@keelson/session";
import {
  type Attributes,
  context as ambient,
  isSpanContextValid,
  ROOT_CONTEXT,
  type Span,
  SpanKind,
  SpanStatusCode,
  trace,
} from "@opentelemetry/api";
import { inputTokens, requestAttributes, requestErrorType } from "../conventions.ts";

// These follow OpenTelemetry's GenAI conventions. None holds a message, an argument, a result or an error's text.

const tracer = trace.getTracer("keelson");

/** A span, and the context of the work within it. With no OpenTelemetry SDK registered it records nothing. */
export class Traced {
  readonly context: Context;
  readonly #span: Span;
  readonly #traced: boolean;

  constructor(
    operation: string,
    target: string,
    attributes: Attributes,
    parent: Context,
    kind = SpanKind.INTERNAL,
  ) {
    const above = parent.telemetryContext ?? ROOT_CONTEXT;
    const options = { kind, attributes: { "gen_ai.operation.name": operation, ...attributes } };
    this.#span = tracer.startSpan(`${operation} ${target}`, options, above);
    this.#traced = isSpanContextValid(this.#span.spanContext());
    this.context = this.#traced ? withTelemetryContext(trace.setSpan(above, this.#span), parent) : parent;
  }

  /** Makes the span the active one for `work`, so that instrumented libraries nest under it. */
  within<T>(work: () => T): T {
    const { telemetryContext } = this.context;
    return this.#traced && telemetryContext ? ambient.with(telemetryContext, work) : work();
  }

  end(errorType: string | undefined, attributes?: () => Attributes): void {
    const span = this.#span;
    if (!span.isRecording()) return;
    if (attributes) span.setAttributes(attributes());
    if (errorType) span.setAttribute("error.type", errorType).setStatus({ code: SpanStatusCode.ERROR });
    span.end();
  }
}

/** The span of one drive. An operation that suspends or outlives its process has one for each. */
export function traceDrive(sessionId: string, { name, pins, operation }: LaneState, parent: Context): Traced {
  // A subagent has a lane for each call, and a span name must be one that spans can be grouped by.
  const agent = pins.profile ?? name;
  const attributes = {
    "gen_ai.conversation.id": sessionId,
    "gen_ai.agent.name": agent,
    "keelson.lane": name,
    "keelson.run.id": operation?.meta.id,
    "keelson.operation": operation?.meta.kind,
  };
  return new Traced("invoke_agent", agent, attributes, parent);
}

/** Ends a drive's span. It has no outcome if it was closed, drained or refused. */
export function endDrive(span: Traced, outcome: SettledOutcome | undefined): void {
  const errorType = outcome?.kind === "suspended" ? undefined : outcome?.error?.code;
  span.end(errorType, () => ({ "keelson.outcome": outcome?.kind ?? "interrupted" }));
}

/** The span of one request to a model. */
export function traceRequest(
  sessionId: string,
  { provider, model }: AssistantMessage,
  purpose: string,
  parent: Context,
): Traced {
  const attributes = {
    "gen_ai.conversation.id": sessionId,
    ...requestAttributes(provider, model),
    "keelson.request.purpose": purpose,
  };
  return new Traced("chat", model, attributes, parent, SpanKind.CLIENT);
}

/** Ends a request's span. */
export function endRequest(span: Traced, response: ModelResponse): void {
  const { message } = response;
  const { output, cacheRead, cacheWrite } = message.usage;
  span.end(requestErrorType(response), () => ({
    "gen_ai.response.id": message.responseId,
    "gen_ai.response.finish_reasons": [message.stopReason],
    "gen_ai.usage.input_tokens": inputTokens(message.usage),
    "gen_ai.usage.cache_read.input_tokens": cacheRead,
    "gen_ai.usage.cache_write.input_tokens": cacheWrite,
    // The earlier name of the same count, which OpenTelemetry's own package of constants still has.
    "gen_ai.usage.cache_creation.input_tokens": cacheWrite,
    "gen_ai.usage.output_tokens": output,
  }));
}

/** The span of one run of a tool. */
export function traceTool({ toolName, toolCallId, invocationId }: ToolCallIdentity, parent: Context): Traced {
  const attributes = {
    "gen_ai.tool.name": toolName,
    "gen_ai.tool.type": "function",
    "gen_ai.tool.call.id": toolCallId,
    "keelson.invocation.id": invocationId,
  };
  return new Traced("execute_tool", toolName, attributes, parent);
}
