// What providers' error texts are known to mean. A text that is missing here costs only time: the runtime recovers
// from a refusal whatever its words.

const OVERFLOW = [
  /context[_ ](?:length|window|size)[_ ](?:is |has been )?exceed/i,
  /(?:exceed\w*|longer than|greater than|too large for) [^.]{0,40}(?:context|input|prompt|model)[_ ](?:length|window|size|limit|len)\b/i,
  /exceeded model token limit|token limit exceeded|too many (?:input )?tokens/i,
  /(?:prompt|input) (?:is )?too long|request_too_large/i,
  /maximum (?:context|prompt) length is \d/i,
  /(?:prompt|input) token count [^.]{0,20}exceeds/i,
  /reduce the length of the (?:messages|input)/i,
  /range of input length/i,
  /tokens \+ `?max_new_tokens`? must be/i,
];
const SPENT_QUOTA =
  /insufficient[_ ](?:quota|balance|credits|funds)|exceeded[_ ](?:your )?current[_ ]quota|usage[_ ]limit|credit balance/i;
// Google words its per-minute limit as OpenAI words an empty account.
const PASSING_QUOTA = /RESOURCE_EXHAUSTED/;

/** Whether the text says that the request is too large for the model. */
export function saysOverflow(text: string): boolean {
  return !/throttl|rate.?limit|too many requests/i.test(text) && OVERFLOW.some((words) => words.test(text));
}

/** Whether the text says that the account has nothing left to spend. */
export function saysOutOfQuota(text: string): boolean {
  return SPENT_QUOTA.test(text) && !PASSING_QUOTA.test(text);
}
