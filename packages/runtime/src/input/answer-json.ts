// Servers that do not set a model's reasoning apart leave it in the text, before the answer. Reasoning often holds
// drafts of the answer, so JSON is taken only from a text that has no tag of reasoning left outside that JSON.
import { type JsonValue, toJson } from "@keelson/session";

const NAME = String.raw`(?:\w+:)?(?:think|thinking|thought|thoughts|reasoning|reflection|analysis|scratchpad)`;
const opening = String.raw`[<[◁](${NAME})(?: \w+="[^"<>]*")*[>\]▷]`;
const closing = (name: string) => new RegExp(String.raw`[<[◁]/${name}[>\]▷]`, "i");
const OPENING = new RegExp(`^${opening}`, "i");
const CLOSING = closing(NAME);
const TAG = new RegExp(`${opening}|${CLOSING.source}`, "i");
/** JSON that is broken may hold a tag in one of its strings. */
const TAG_IN_JSON = new RegExp(String.raw`^[{[]\s*["{[].*${CLOSING.source}`, "i");

/**
 * The JSON that an answer gives, after any reasoning in tags.
 * @throws Error if it gives none.
 */
export function answerJson(answer: string): JsonValue {
  const said = afterReasoning(answer.trim());
  try {
    return jsonOf(said);
  } catch (error) {
    // Some chat templates write the opening tag themselves.
    const end = !TAG_IN_JSON.test(said) && CLOSING.exec(said);
    if (!end) throw error;
    return jsonOf(afterReasoning(after(end)));
  }
}

function jsonOf(said: string): JsonValue {
  const text = /^<answer>([\s\S]*)<\/answer>$/i.exec(said)?.[1] ?? said;
  // Models like to fence JSON, whatever they are told.
  const fence = /^```(?:json)?\r?\n([\s\S]*)^```$/im.exec(text);
  if (fence && TAG.test(text.slice(0, fence.index) + after(fence)))
    throw new Error("Its JSON may be a draft within its reasoning. End the reasoning, and then answer.");
  return toJson(JSON.parse(fence?.[1] ?? text), "The answer");
}

function afterReasoning(answer: string): string {
  let text = answer;
  for (let start = OPENING.exec(text); start; start = OPENING.exec(text)) {
    const end = closing(start[1] as string).exec(text);
    if (!end) throw new Error(`Its reasoning in ${start[0]} has no end, so no answer follows it.`);
    text = after(end);
  }
  return text;
}

function after(match: RegExpExecArray): string {
  return match.input.slice(match.index + match[0].length).trimStart();
}
