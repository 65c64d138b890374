// Reads what the libraries drop from a stream: verdicts, errors and usage. The library parses every delta, so this
// does not. A pattern picks the few lines that may matter, and only those are parsed. The pattern alone decides nothing,
// since Gemini sends a call's arguments as plain JSON, in which a model can write any field.
import type { Format, Seen } from "./seen.ts";
import { finishKind } from "./wordings.ts";

/** The fields that are read here, of all four formats. */
interface WireEvent {
  type?: string;
  error?: WireError | string;
  choices?: {
    finish_reason?: string;
    native_finish_reason?: string;
    delta?: { refusal?: string };
    error?: WireError;
  }[];
  delta?: string | { stop_reason?: string; stop_details?: { explanation?: string } };
  refusal?: string;
  response?: { error?: WireError; incomplete_details?: { reason?: string } };
  candidates?: { finishReason?: string }[];
  promptFeedback?: { blockReason?: string };
}

interface WireError {
  message?: unknown;
  code?: unknown;
  status?: unknown;
  status_code?: unknown;
}

const NOTABLE =
  /"(?:finish_reason|finishReason|stop_reason|blockReason|refusal)"\s*:\s*"[^"]|"error"\s*(?:[,}]|:\s*[{"])|"response\.(?:completed|done|incomplete|failed|refusal\.delta)"/g;
const USAGE = /"usage(?:Metadata)?"\s*:\s*\{/g;
/** Nearly every line is a plain delta, which one look passes. */
const EITHER = new RegExp(`${NOTABLE.source}|${USAGE.source}`);
const FINISH = /"(?:finish_reason|finishReason|stop_reason)"\s*:\s*"([^"]+)"|"response\.(completed|done)"/;

/** Records in `seen` what these whole lines of a stream say. */
export function noteEvents(seen: Seen, lines: string): void {
  if (!EITHER.test(lines)) return;
  for (const json of dataWith(USAGE, lines)) seen.usageEvents = [seen.usageEvents?.[0] ?? json, json];
  for (const json of dataWith(NOTABLE, lines)) {
    const event = parseJson<WireEvent>(json);
    if (event) note(seen, event);
    else {
      // An event may be spread over several lines.
      const finish = FINISH.exec(json);
      if (finish) seen.finishReason = finish[1] ?? finish[2];
    }
  }
}

/** Records in `seen` what one event says, which a library has parsed. Its shape tells the format. */
export function noteChunk(seen: Seen, chunk: unknown): void {
  seen.format ??= formatOf(Object(chunk));
  if (seen.format) noteEvents(seen, `data:${JSON.stringify(chunk)}`);
}

function formatOf({ type, choices, candidates, promptFeedback }: WireEvent): Format | undefined {
  if (choices) return "chat";
  if (candidates || promptFeedback) return "gemini";
  if (type === "message_start") return "anthropic";
  return String(type).startsWith("response.") ? "responses" : undefined;
}

/** The value of this JSON, taken on trust to be a `T`, or `undefined` if it is not JSON. */
export function parseJson<T>(json: string): T | undefined {
  try {
    return JSON.parse(json) ?? undefined;
  } catch {
    return undefined;
  }
}

/** The data of each event line in which `pattern` is found. */
function dataWith(pattern: RegExp, lines: string): string[] {
  const found: string[] = [];
  pattern.lastIndex = 0;
  for (let match = pattern.exec(lines); match; match = pattern.exec(lines)) {
    let [start, end] = [match.index, match.index];
    while (start > 0 && !isBreak(lines.charCodeAt(start - 1))) start--;
    while (end < lines.length && !isBreak(lines.charCodeAt(end))) end++;
    if (lines.startsWith("data:", start)) found.push(lines.slice(start + "data:".length, end));
    pattern.lastIndex = end;
  }
  return found;
}

function isBreak(code: number): boolean {
  return code === 10 || code === 13;
}

function note(seen: Seen, event: WireEvent): void {
  const choice = event.choices?.[0];
  const delta = typeof event.delta === "object" ? event.delta : undefined;
  const error = event.error ?? choice?.error ?? event.response?.error ?? (event.type === "error" && event);
  if (error)
    seen.errorEvent = describeError(typeof error === "string" ? { message: error } : (error as WireError));

  const declined = event.type === "response.refusal.delta" ? event.delta : choice?.delta?.refusal;
  if (declined) seen.refusal = `${seen.refusal ?? ""}${declined}`;
  if (event.type === "response.refusal.done") seen.refusal = event.refusal;
  if (delta?.stop_reason === "refusal") seen.refusal = delta.stop_details?.explanation;
  seen.blockReason ??= event.promptFeedback?.blockReason;

  // OpenRouter may call a response stopped, and give the verdict of the provider behind it in a field of its own.
  const native = choice?.native_finish_reason;
  const reason =
    (native && finishKind(native) && native) ||
    choice?.finish_reason ||
    delta?.stop_reason ||
    event.candidates?.[0]?.finishReason ||
    event.response?.incomplete_details?.reason ||
    /^response\.(completed|done|incomplete)$/.exec(event.type ?? "")?.[1];
  // A last event with the usage may say "stop" after the verdict.
  if (reason && !finishKind(seen.finishReason ?? "")) seen.finishReason = String(reason);
}

function describeError(error: WireError): Seen["errorEvent"] {
  const json = JSON.stringify(error);
  const status = [error.code, error.status, error.status_code].map(Number).find((n) => n >= 400 && n < 600);
  return { message: typeof error.message === "string" ? error.message : json, json, status };
}
