// The requests that a search makes.
import {
  frozen,
  type HistoryChange,
  type InputContent,
  type Message,
  type PlainForm,
} from "@keelson/session";
import { clipText } from "../context/size.ts";
import type { StreamOptions } from "../models.ts";
import { adapt } from "./changes.ts";
import { type Prompt, text, userMessage } from "./plain-forms.ts";

/** The request that was refused. */
export interface Refused {
  /** As `provider/id`. */
  readonly model: string;
  /** Before any change. */
  readonly prompt: Prompt;
  /** The changes that it already had. */
  readonly changes: readonly HistoryChange[];
  /** The positions of the messages that the run was asked to answer. It must not go on without any part of them. */
  readonly own: readonly number[];
  /** The forms that may help, the one that loses least first. */
  readonly forms: readonly PlainForm[];
  /** Whether the caller can make the history smaller. */
  readonly canShrink: boolean;
}

/** One request of a search. */
export interface Trial {
  /** A `tiny` one has the turn's options, and a `probe` a small output limit. The answers to both are thrown away. */
  readonly kind: "tiny" | "probe" | "whole";
  /** For a whole request: the changes to keep if it is answered. */
  readonly changes?: readonly HistoryChange[];
  prompt(): Prompt;
}

/** A part of a search. It yields each request, and is told whether the provider took it. */
export type Asking<Result> = Generator<Trial, Result, boolean>;

/** How much of each text a probe keeps. */
const PROBE_CHARS = 200;
/** How many items of a list in a call's arguments a probe keeps. */
const PROBE_ITEMS = 20;
/** The least output limit that OpenAI takes. */
const PROBE_TOKENS = 16;

const TINY = "Reply with the word OK.";

/** The options of a request, if it is this one of a search. */
export function trialOptions(trial: Trial | undefined, options: StreamOptions): StreamOptions {
  if (!trial || trial.kind === "whole") return options;
  const maxTokens = trial.kind === "probe" ? PROBE_TOKENS : options.maxTokens;
  return frozen({ ...options, maxTokens, deferred: undefined });
}

/** The request itself, with more changes than it had. */
export function whole({ prompt, changes: kept }: Refused, changes: readonly HistoryChange[]): Trial {
  return { kind: "whole", changes, prompt: () => adapt(prompt, [...kept, ...changes]) };
}

/** One user message, which ends with a question that is quickly answered. */
export function tiny(
  { prompt: { systemPrompt }, changes }: Refused,
  kind: Trial["kind"],
  blocks: readonly InputContent[],
  found: readonly HistoryChange[],
): Trial {
  const forms = [...changes, ...found].filter(({ kind }) => kind === "no_system_role");
  const messages = [userMessage([...blocks, text(TINY)], 0)];
  return { kind, prompt: () => adapt(frozen({ systemPrompt, messages }), forms) };
}

/** The same roles, calls, images and signed blocks, with little text. */
export function clipped({ systemPrompt, messages }: Prompt): Prompt {
  const clip = (words: string) => clipText(words.trim(), PROBE_CHARS);
  const shorterValue = (_: string, value: unknown) => {
    if (Array.isArray(value)) return value.slice(0, PROBE_ITEMS);
    return typeof value === "string" ? clipText(value, PROBE_CHARS) : value;
  };
  const shorter = (block: Exclude<Message["content"], string>[number]) => {
    if (block.type === "text" && block.text.length > PROBE_CHARS) return { ...block, text: clip(block.text) };
    if (block.type !== "toolCall") return block;
    return { ...block, arguments: JSON.parse(JSON.stringify(block.arguments, shorterValue)) };
  };
  const short = messages.map(({ content, ...rest }) => ({
    ...rest,
    content: typeof content === "string" ? clip(content) : content.map(shorter),
  }));
  return { systemPrompt, messages: frozen(short as Message[]) };
}
