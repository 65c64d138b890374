// What a tool throws, as its result. The model, and so anyone who talks to it, gets the error's own message. A `cause` was
// written for a log, and can hold an internal address or a credential. So the model gets only its code, which says
// whether another try is worth it, and its text is kept beside the result for operators.
import { type ToolOutcome, textOutcome } from "@keelson/core/internal";
import { errorMessage } from "@keelson/session";

const MAX_CAUSES = 8;
const MAX_CAUSE_CHARS = 500;
/** Such as `ECONNREFUSED` or `UND_ERR_SOCKET`. With no digit and no small letter, it is no address and no key. */
const CODE = /^[A-Z][A-Z_]{2,47}$/;

/** The usual places of a credential in an error's text, each with what stays of it. A URL's path can be one, as a webhook's is. */
const CREDENTIALS: readonly (readonly [RegExp, string])[] = [
  [/(:\/\/)\S*@/g, "$1[redacted]@"],
  [/(:\/\/[^\s/?#]*[/?#])[^\s"'<>]+/g, "$1[redacted]"],
  [/(Headers\.\w+: )".*/gs, "$1[redacted]"],
  [/\b((?:Bearer|Basic) +)\S+/gi, "$1[redacted]"],
  [
    /((?:key|token|secret|password|passwd|pwd|authorization|cookie|signature)\\?["']?\s*[=:]\s*)(?:"[^"]*"|'[^']*'|\S+)/gi,
    "$1[redacted]",
  ],
];

/** The result of a call whose tool threw. */
export function thrownOutcome(error: unknown, { aborted, reason }: AbortSignal): ToolOutcome {
  const message = errorMessage(error) || "The tool failed.";
  const { code, lines } = readCauses(error, reason);
  const text = code && !message.includes(code) ? `${message} (${code})` : message;
  // Libraries say only "aborted" when a signal fires, so the model is also told why it did.
  const why = aborted && error !== reason ? `${errorMessage(reason)} ` : "";
  return { ...textOutcome(why + text, true), causes: lines.length > 0 ? lines : undefined };
}

function readCauses(error: unknown, abortReason: unknown): { code?: string; lines: string[] } {
  try {
    const causes = causesOf(error).filter((cause) => cause !== abortReason);
    return { code: causes.map(codeOf).findLast(Boolean), lines: causes.map(describe).filter(Boolean) };
  } catch {
    // A getter threw. The call must have its result all the same.
    return { lines: [] };
  }
}

/** Outermost first. A connection that fails at each of a host's addresses gives an `AggregateError` with no message. */
function causesOf(error: unknown): unknown[] {
  const found = new Set([error]);
  for (const each of found) {
    if (!(each instanceof Error)) continue;
    const errors: unknown = each instanceof AggregateError && each.errors;
    for (const cause of [...(Array.isArray(errors) ? errors.slice(0, MAX_CAUSES) : []), each.cause])
      if (cause !== undefined && cause !== null && found.size <= MAX_CAUSES) found.add(cause);
  }
  return [...found].slice(1);
}

function codeOf(cause: unknown): string | undefined {
  const { code }: { code?: unknown } = Object(cause);
  return typeof code === "string" && CODE.test(code) ? code : undefined;
}

/** One line. A cause that is no error is often a whole request or response with its headers, so only its message counts. */
function describe(cause: unknown): string {
  const { message = cause }: { message?: unknown } = Object(cause);
  // The first cut bounds the patterns' work, and is far enough out that the second drops any credential that it parts.
  const whole = (typeof message === "string" && message.slice(0, 8 * MAX_CAUSE_CHARS)) || codeOf(cause) || "";
  return CREDENTIALS.reduce((text, [pattern, kept]) => text.replace(pattern, kept), whole)
    .replace(/[\s\p{Cc}]+/gu, " ")
    .trim()
    .slice(0, MAX_CAUSE_CHARS)
    .toWellFormed();
}
