// A model that has refused a history is shown it with changes. They are applied last, after the application's hooks, so a
// hook that guards the history sees it as it always does, and what a hook adds can be left out too.
//
// A hook can drop old messages, and so move the others. Something that is left out is therefore known by its hash, and
// is looked for from its position backwards. The position tells equal things apart, so that an image which is sent
// again is not taken for the one that was left out.
import {
  type AssistantMessage,
  type Entry,
  frozen,
  type HistoryChange,
  type Message,
  messageText,
  type PlainForm,
} from "@keelson/session";
import { type Model, modelName } from "../models.ts";
import { blocksOf, inForms, type Prompt, text, userMessage } from "./plain-forms.ts";

/** A change that leaves something out. */
export type Omission = Extract<HistoryChange, { at: number }>;

/** A change that writes the history in a plainer form. */
export type FormChange = Extract<HistoryChange, { kind: PlainForm }>;

/** The hash reads this many characters, spread over the whole. The position does the rest. */
const HASHED_CHARS = 256;

const NOTES = {
  image: "[An image was left out here, because the provider refused it.]",
  file: "[A file was left out here, because the provider refused it.]",
  message: "[A message was left out here, because the provider refused it.]",
  argument:
    "[The calls were made with more arguments, which were left out here, because the provider refused them.]",
  // A model that took these for calls that never ran would make them again.
  result: "[This call ran and succeeded. Its result was left out here, because the provider refused it.]",
  error: "[This call ended in an error, whose text was left out here, because the provider refused it.]",
};

const WORDS: Readonly<Record<PlainForm, string>> = {
  no_thinking: "earlier reasoning left out",
  plain_call_ids: "plain call ids",
  one_call_a_turn: "one call a turn",
  calls_as_text: "calls and results as text",
  answer_after_results: "an answer after each result",
  alternating_roles: "alternating roles",
  plain_text: "text in one piece",
  no_system_role: "the system prompt in the first message",
};

/** A prompt as a model with these changes is to see it. */
export function adapt(prompt: Prompt, changes: readonly HistoryChange[]): Prompt {
  if (changes.length === 0) return prompt;
  const forms = changes.filter(isForm);
  const rest = { ...prompt, messages: omit(prompt.messages, changes) };
  const { systemPrompt, messages } =
    forms.length > 0 ? inForms(rest, (form, at) => holds(forms, form, at)) : rest;
  return { systemPrompt, messages: Object.freeze(messages.map(frozen)) };
}

/** The messages with a note in place of each thing that is left out. Each keeps its position. */
export function omit(messages: readonly Message[], changes: readonly HistoryChange[]): Message[] {
  const places = placesOf(messages, changes);
  return messages.map((message, at) => {
    const blocks = places.get(at);
    if (!blocks) return message;
    if (message.role === "assistant") return responseWithout(message, blocks);
    const whole = message.role === "user" ? "message" : message.isError ? "error" : "result";
    const content = blocks.has(undefined)
      ? [text(NOTES[whole])]
      : blocksOf(message).map((block, index) =>
          block.type !== "text" && blocks.has(index) ? text(NOTES[block.type]) : block,
        );
    return message.role === "user" ? userMessage(content, message.timestamp) : { ...message, content };
  });
}

/** For each image and file that is still shown, oldest first, the change that would leave it out. */
export function attachmentsOf(
  model: string,
  messages: readonly Message[],
  changes: readonly HistoryChange[],
): Omission[] {
  const places = placesOf(messages, changes);
  return messages.flatMap((message, at) => {
    const gone = places.get(at);
    if (message.role === "assistant" || gone?.has(undefined)) return [];
    return blocksOf(message).flatMap((content, block) =>
      content.type === "text" || gone?.has(block)
        ? []
        : { model, kind: content.type, at, block, key: hash(content.data) },
    );
  });
}

/** Each text that is still shown, oldest first, with the change that would leave it out. */
export function textsOf(
  model: string,
  messages: readonly Message[],
  changes: readonly HistoryChange[],
): { readonly words: string; readonly omission: Omission }[] {
  const places = placesOf(messages, changes);
  return messages.flatMap((message, at) => {
    const said = { words: wordsOf(message), omission: omissionOf(model, "message", message, at) };
    const given = argumentsOf(message).map((words, block) => ({
      words,
      omission: { model, kind: "argument", at, block, key: hash(words) } as const,
    }));
    return [said, ...given].filter(({ omission }) => !places.get(at)?.has(omission.block));
  });
}

/** The change that leaves out what a message says. The calls of a response stay. */
export function omissionOf(
  model: string,
  kind: "message" | "prompt",
  message: Message,
  at: number,
): Omission {
  return { model, kind, at, key: hash(wordsOf(message)) };
}

/** Whether a change leaves out an image or a file. */
export function isAttachment({ kind }: HistoryChange): boolean {
  return kind === "image" || kind === "file";
}

/** The changes that an entry holds, for any model. An import can bring malformed ones, which a new search replaces. */
export function changesIn(entry: Entry): readonly HistoryChange[] {
  if (!("adapted" in entry && Array.isArray(entry.adapted))) return [];
  return entry.adapted.filter((change) => Number.isInteger(change?.from ?? change?.at));
}

/** The changes that some entries hold for one model. */
export function changesFor(entries: readonly Entry[], model: Model): HistoryChange[] {
  return entries.flatMap(changesIn).filter((change) => change.model === modelName(model));
}

/** Whether a change is a plainer form, and no omission. */
export function isForm(change: HistoryChange): change is FormChange {
  return "from" in change;
}

/** Whether one of these changes gives a form to the message at a position. */
export function holds(forms: readonly FormChange[], form: string, at: number): boolean {
  return forms.some(({ kind, from, upTo = at + 1 }) => kind === form && at >= from && at < upTo);
}

/** The changes that are left, with their new positions, when a history loses this many messages from its start. */
export function shifted(changes: readonly HistoryChange[], by: number): HistoryChange[] {
  return changes.flatMap((change): HistoryChange | [] => {
    if (!isForm(change)) return change.at >= by ? { ...change, at: change.at - by } : [];
    const from = change.from > 0 ? Math.max(change.from - by, 0) : 0;
    if (change.upTo === undefined) return { ...change, from };
    return change.upTo > by ? { ...change, from, upTo: change.upTo - by } : [];
  });
}

/** Changes in a few words, for people. */
export function describeChanges(changes: readonly HistoryChange[]): string {
  const kinds = changes.map(({ kind }) => kind);
  const described = [...new Set(kinds)].map((kind) => {
    if (kind in WORDS) return WORDS[kind as PlainForm];
    const count = kinds.filter((other) => other === kind).length;
    return `${count} ${kind}${count > 1 ? "s" : ""} left out`;
  });
  return described.join(", ");
}

/** By the position of a message, those of its blocks that are left out. `undefined` stands for all of it. */
function placesOf(messages: readonly Message[], changes: readonly HistoryChange[]) {
  const places = new Map<number, Set<number | undefined>>();
  for (const change of changes) {
    if (isForm(change)) continue;
    let at = Math.min(change.at, messages.length - 1);
    while (at >= 0 && (places.get(at)?.has(change.block) || !isMeant(change, messages[at] as Message))) at--;
    // To continue a run that failed is to ask the same again.
    const next = messages[at + 1];
    const isAsked = change.kind === "prompt" && (!next || isAnswerOf(change.model, next));
    if (at >= 0 && !isAsked) places.set(at, (places.get(at) ?? new Set()).add(change.block));
  }
  return places;
}

/** Whether a message is a response of this model, which is named as `provider/id`. */
export function isAnswerOf(model: string, message: Message | undefined): boolean {
  return message?.role === "assistant" && modelName({ ...message, modelId: message.model }) === model;
}

function isMeant({ kind, block, key }: Omission, message: Message): boolean {
  if (block === undefined) return hash(wordsOf(message)) === key;
  if (message.role === "assistant")
    return kind === "argument" && hash(argumentsOf(message)[block] ?? "") === key;
  const content = blocksOf(message)[block];
  return content !== undefined && content.type !== "text" && hash(content.data) === key;
}

/** A response keeps its calls, and all that can stay of their arguments, so that the model knows what it has done. */
function responseWithout(message: AssistantMessage, gone: ReadonlySet<number | undefined>): AssistantMessage {
  const isSilenced = gone.has(undefined);
  let position = 0;
  const content = message.content.flatMap((block): AssistantMessage["content"] => {
    if (block.type !== "toolCall") return isSilenced ? [] : [block];
    const kept = Object.entries(block.arguments).filter(() => !gone.has(position++));
    return [{ type: block.type, id: block.id, name: block.name, arguments: Object.fromEntries(kept) }];
  });
  const notes = new Set([...gone].map((block) => NOTES[block === undefined ? "message" : "argument"]));
  // Reasoning has to stay first.
  const at = content.findIndex(({ type }) => type === "toolCall");
  return { ...message, content: content.toSpliced(Math.max(at, 0), 0, text([...notes].join("\n"))) };
}

/** The text of a message, its reasoning included. */
function wordsOf(message: Message): string {
  if (message.role !== "assistant") return messageText(message);
  return message.content
    .flatMap((block) =>
      block.type === "toolCall" ? [] : block.type === "text" ? block.text : block.thinking,
    )
    .join("\n");
}

/** Each argument of each call of a message, as text. */
function argumentsOf(message: Message): string[] {
  if (message.role !== "assistant") return [];
  return message.content
    .flatMap((block) => (block.type === "toolCall" ? Object.entries(block.arguments) : []))
    .map(([name, value]) => JSON.stringify({ [name]: value }));
}

function hash(data: string): number {
  let sum = data.length;
  const step = Math.ceil(data.length / HASHED_CHARS);
  for (let index = 0; index < data.length; index += step)
    sum = (Math.imul(sum, 31) + data.charCodeAt(index)) | 0;
  return sum;
}
