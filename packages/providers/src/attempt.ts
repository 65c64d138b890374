import type { ModelCall, ModelResponse } from "@keelson/core";
import { type AssistantMessage, errorMessage, type StopReason, ZERO_USAGE } from "@keelson/session";
import { bill } from "./bill.ts";
import { type Exchange, observing } from "./exchange.ts";
import { type Diagnosis, diagnose } from "./failure.ts";
import { type Reading, settledMessage } from "./reading.ts";
import { redact } from "./redact.ts";
import { withSignatures } from "./repair-stream.ts";
import type { Call, Seen } from "./seen.ts";

/** How one library makes a call. Either step may throw. */
export interface Source<Started> {
  /** Starts the call. Each request that this leads to, through a `fetch` with the wrapper, is watched and repaired. */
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
export async function attempt<Started>(call: Call, source: Source<Started>): Promise<ModelResponse> {
  const { withheld = [], secrets = [], around } = source;
  const exchange: Exchange = { call, withheld, secrets: [...secrets], around, seen: {} };
  let reading: Reading;
  try {
    call.signal.throwIfAborted();
    reading = await source.read(observing(exchange, () => source.start()));
  } catch (error) {
    reading = { message: { ...emptyMessage(call), errorMessage: errorMessage(error) } };
  }
  const seen = allKnown(exchange.seen, reading);
  const message: AssistantMessage = {
    ...reading.message,
    content: withSignatures(reading.message.content, seen),
    usage: bill({ ...call.model, cost: reading.cost ?? call.model.cost }, seen, {
      ...reading.message.usage,
      ...reading.spent,
    }),
  };
  const settle = (stopReason: StopReason) => settledMessage({ ...reading, message }, stopReason);

  if (call.signal.aborted && message.stopReason !== "deferred") return { message: settle("aborted") };
  const diagnosis = diagnose(message, seen, call.model.contextWindow);
  if (diagnosis) {
    // A server can echo a key, and one that was never seen cannot be redacted.
    const mayHoldKey = seen.headers && !exchange.sawHeaders;
    const text = mayHoldKey ? withoutServerText(seen) : diagnosis.text;
    return failed(call, { ...diagnosis, text }, exchange.secrets, settle("error"));
  }
  // pi-ai overlooks the event with which the Responses format reports its output limit.
  const incomplete = seen.format === "responses" && !["completed", "done"].includes(seen.finishReason ?? "");
  return { message: settle(incomplete ? "length" : message.stopReason) };
}

/** A library may have a transport or a format of its own, and then its report is all there is. */
function allKnown(seen: Seen, { reported }: Reading): Seen {
  if (seen.status === undefined)
    return { networkError: seen.networkError, ...(!seen.networkError && reported) };
  // Middleware may make a stream of an answer that came in one piece.
  const cameWhole =
    !seen.finishReason && reported?.finishReason && seen.headers?.get("content-type")?.includes("json");
  return seen.format && !cameWhole
    ? seen
    : { ...seen, format: undefined, finishReason: reported?.finishReason };
}

function withoutServerText({ status, finishReason }: Seen): string {
  const ending = finishReason ? `the reason "${finishReason}"` : `the status ${status}`;
  return `The response failed with ${ending}. Its text is left out, because it may hold a key that Keelson did not see. To have it, let the provider's \`fetch\` call globalThis.fetch.`;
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
