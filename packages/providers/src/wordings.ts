// What providers' words are known to mean. A wording that is missing here costs only time: the runtime recovers from a
// refusal whatever its text. One that matches too much can leave a session stuck, so each is kept narrow.

const OVERFLOW = [
  /context[_ ](?:length|window|size)[_ ](?:is |has been )?exceed/i,
  /(?:exceed\w*|longer than|greater than|too large for) [^.]{0,40}(?:context|input|prompt|model)[_ ](?:length|window|size|limit|len)\b/i,
  /exceeded model token limit|token limit exceeded|too many (?:input )?tokens/i,
  /(?:prompt|input) (?:is )?too long|(?:request|entity|payload)[_ ]too[_ ]large/i,
  /maximum (?:context|prompt) length is \d|context length is only \d/i,
  /(?:prompt|input) token count [^.]{0,20}exceeds/i,
  /reduce the length of the (?:messages|input)/i,
  /range of input length/i,
  /tokens \+ `?max_new_tokens`? must be/i,
];
// Unlike other rate limits, no wait lets this request through.
const OVER_A_MINUTES_TOKENS = /request too large for .{0,200}tokens per min/i;
const SPENT_QUOTA =
  /insufficient[_ ](?:quota|balance|credits|funds)|exceeded[_ ](?:your )?current[_ ]quota|usage[_ ]limit|credit balance|billing_(?:error|hard_limit)/i;
// Google words its per-minute limit as OpenAI words an empty account.
const PASSING_QUOTA = /RESOURCE_EXHAUSTED/;
const FILTER =
  /content_filter|content[_ ](?:management |filtering )?policy|usage polic|data_?inspection_?failed|requires moderation|content exists risk/i;
const SETUP = [
  /api[_ ]?key[_ ](?:is )?(?:not valid|invalid|expired|missing|required)|(?:incorrect|invalid|missing|no)[_ ]api[_ ]?key/i,
  /(?:authentication|permission|not_found)_error|(?:AccessDenied|NotFound|ExpiredToken|UnrecognizedClient)Exception/,
  /(?:load|resolve|find) (?:the )?(?:default )?credentials|is not configured|no api provider|region is missing/i,
  /model_not_found|(?:invalid|unknown|no such|not a valid) model\b|model (?:identifier is invalid|not exist)/i,
];
// Servers built on Pydantic quote the input that they refuse, and a conversation can hold any of these words.
const QUOTED_INPUT = /["']input\\*["']\s*:.*/s;
const PASSING =
  /overloaded|throttl|rate.?limit|too many requests|unavailable|(?:internal|server|api|stream)[_ ]?(?:server )?error|timed? ?out|network|connection|socket|stream (?:ended|closed)|ECONN|ENOTFOUND|EAI_AGAIN|EPIPE/i;
const BLAMES_REQUEST = /invalid_(?:request|prompt|argument)|validation ?(?:error|exception)/i;
// llama.cpp answers 500 to a history that the model's chat template does not take.
const TEMPLATE = /jinja|raise_exception|roles must alternate|image input is not supported/i;
const STATUS_WORDS = [
  [/throttl|rate.?limit|too many requests/i, 429],
  [/overloaded|unavailable/i, 503],
  [/internal[_ ]?server|server had an error/i, 500],
] as const;

const PASSING_FINISH =
  /^(?:error|network_error|insufficient_system_resource)$|MALFORMED_|UNEXPECTED_TOOL_CALL/i;
const FILTERED_FINISH =
  /content.?filter|refusal|sensitive|guardrail|SAFETY|RECITATION|BLOCKLIST|PROHIBITED|SPII|ESCALATION|MODEL_ARMOR|^LANGUAGE$/i;

/** What an error's text says went wrong. `request` blames the request, and says no more. */
export type Cause = "overflow" | "quota" | "filter" | "setup" | "request" | "passing";

/** The cause that an error's text names, if it names a known one. */
export function causeIn(error: string): Cause | undefined {
  const text = error.replace(QUOTED_INPUT, "");
  if (exceedsRateLimit(text)) return "overflow";
  if (SPENT_QUOTA.test(text) && !PASSING_QUOTA.test(text)) return "quota";
  if (statusIn(text) !== 429 && OVERFLOW.some((words) => words.test(text))) return "overflow";
  if (FILTER.test(text)) return "filter";
  if (SETUP.some((words) => words.test(text))) return "setup";
  if (BLAMES_REQUEST.test(text)) return "request";
  return PASSING.test(text) || statusIn(text) ? "passing" : undefined;
}

/** Whether the text says that this one request is larger than all that the account may send in a minute. */
export function exceedsRateLimit(text: string): boolean {
  return OVER_A_MINUTES_TOKENS.test(text);
}

/** Whether the text says that the model's chat template does not take the history. */
export function blamesTemplate(text: string): boolean {
  return TEMPLATE.test(text);
}

/** The status of the outage that a text describes. It has none if it came as an event, or not over `fetch`. */
export function statusIn(text: string): number | undefined {
  return STATUS_WORDS.find(([words]) => words.test(text))?.[1];
}

/** The cause that a reason for ending a response names, if it is a known failure. */
export function finishKind(reason: string): Cause | undefined {
  if (PASSING_FINISH.test(reason)) return "passing";
  if (FILTERED_FINISH.test(reason)) return "filter";
  if (reason === "MISSING_THOUGHT_SIGNATURE") return "request";
  return reason === "model_context_window_exceeded" ? "overflow" : undefined;
}
