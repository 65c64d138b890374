import type { ModelCall, ModelRequest, ModelResponse } from "@keelson/core";
import { type AssistantMessage, errorMessage, ZERO_USAGE } from "@keelson/session";
import { type Exchange, observing } from "./exchange.ts";
import { type Diagnosis, diagnose } from "./failure.ts";
import { type Reading, settledMessage } from "./reading.ts";
import { redact } from "./redact.ts";

/** How one library makes a call. Either step may throw. */
export interface Source<Started> {
  /** Starts the call. Each request that this leads to, through the global `fetch`, is watched and repaired. */
  start(): Started;
  /** Reads the response to its end. The application's listeners run in here, and their requests are left alone. */
  read(started: Started): Promise<Reading>;
  /** Text to keep out of errors, beyond the call's URL and headers and the credentials seen on the wire. */
  readonly secrets?: readonly string[];
  /** Header values to take off the request. */
  readonly withheld?: readonly string[];
  /** Goes between the repaired request and the network, for what the library has no option for. */
  readonly around?: Exchange["around"];
}

/** Makes one call through a library and settles it, however it ends, as the port's response. It never rejects. */
export async function attempt<Started>(
  call: ModelCall & Partial<ModelRequest>,
  source: Source<Started>,
): Promise<ModelResponse> {
  const exchange: Exchange = { call, withheld: source.withheld ?? [], secrets: [...(source.secrets ?? [])] };
  exchange.around = source.around;
  let reading: Reading;
  try {
    call.signal.throwIfAborted();
    reading = await source.read(observing(exchange, () => source.start()));
  } catch (error) {
    reading = { message: { ...emptyMessage(call), errorMessage: errorMessage(error) } };
  }
  // A library may have a transport of its own, and then its report is all there is.
  if (exchange.status === undefined) Object.assign(exchange, reading.reported);
  const settle = (stopReason: AssistantMessage["stopReason"]) => settledMessage(reading, stopReason);

  if (call.signal.aborted && reading.message.stopReason !== "deferred") return { message: settle("aborted") };
  const diagnosis = diagnose(reading.message, exchange);
  if (diagnosis) return failed(call, diagnosis, exchange.secrets, settle("error"));
  // pi-ai overlooks the event with which the Responses format reports its output limit.
  return { message: settle(exchange.finishReason === "incomplete" ? "length" : reading.message.stopReason) };
}

/** A failed response, with its text redacted. */
export function failed(
  call: ModelCall,
  { text, failure }: Diagnosis,
  secrets: readonly string[] = [],
  message = emptyMessage(call),
): ModelResponse {
  return { message: { ...message, errorMessage: redactCall(call, text, secrets) }, failure };
}

/** `text` without `secrets`, nor the URL or header values of this call. */
export function redactCall({ model, options }: ModelCall, text: string, secrets: readonly string[]): string {
  const { headers } = model as { headers?: Record<string, string> };
  const values = [
    model.baseUrl ?? "",
    ...Object.values({ ...headers }),
    ...Object.values({ ...options.headers }),
  ];
  return redact(text, [...secrets, ...values.filter(Boolean)]);
}

/** A response of this call's model that has failed before it said anything. */
export function emptyMessage({ model: { api, provider, id } }: ModelCall): AssistantMessage {
  return {
    role: "assistant",
    content: [],
    api,
    provider,
    model: id,
    usage: ZERO_USAGE,
    stopReason: "error",
    timestamp: Date.now(),
  };
}
