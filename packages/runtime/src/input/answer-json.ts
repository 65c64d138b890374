// Servers that do not set a model's reasoning apart leave it in the text, before the answer. Reasoning often holds
// drafts of the answer, so it is taken off before any JSON is looked for.
import { type JsonValue, toJson } from "@keelson/session";

const NAME = String.raw`(?:\w+:)?(?:think|thinking|thought|thoughts|reasoning|reflection|analysis|scratchpad)`;
const OPENING = new RegExp(String.raw`^[<[◁](${NAME})[>\]▷]`, "i");
const closing = (name: string) => String.raw`[<[◁]/${name}[>\]▷]`;
/** Some chat templates write the opening tag themselves. A tag in these places cannot be within a string of JSON. */
const UNOPENED = new RegExp(
  String.raw`^[^"]*?${closing(NAME)}|\n${closing(NAME)}|${closing(NAME)}(?=\r?\n)`,
  "i",
);

/**
 * The JSON that an answer gives, after any reasoning in tags.
 * @throws Error if it gives none.
 */
export function answerJson(answer: string): JsonValue {
  const said = afterReasoning(answer.trim());
  const text = /^<answer>([\s\S]*)<\/answer>$/i.exec(said)?.[1] ?? said;
  // Models like to fence JSON, whatever they are told.
  const fenced = /^```(?:json)?\r?\n([\s\S]*)^```$/im.exec(text)?.[1];
  return toJson(JSON.parse(fenced ?? text), "The answer");
}

function afterReasoning(answer: string): string {
  let text = answer;
  const skip = (end: RegExpExecArray) => text.slice(end.index + end[0].length).trimStart();
  const unopened = !OPENING.test(text) && UNOPENED.exec(text);
  if (unopened) text = skip(unopened);
  for (let opening = OPENING.exec(text); opening; opening = OPENING.exec(text)) {
    const end = new RegExp(closing(opening[1] as string), "i").exec(text);
    if (!end) throw new Error(`Its reasoning in ${opening[0]} has no end, so no answer follows it.`);
    text = skip(end);
  }
  return text;
}
