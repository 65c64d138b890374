// The requests that a search makes.
import {
  frozen,
  type HistoryChange,
  type InputContent,
  type Message,
  type PlainForm,
  type ToolCall,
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

/** How much of each text a probe keeps. In a long history it is the text's share of the total, down to the least. */
const PROBE_CHARS = 200;
const PROBE_TOTAL_CHARS = 20_000;
const LEAST_PROBE_CHARS = 20;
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
export function clipped(prompt: Prompt): Prompt {
  const share = Math.floor(PROBE_TOTAL_CHARS / prompt.messages.length);
  const chars = Math.max(Math.min(share, PROBE_CHARS), LEAST_PROBE_CHARS);
  const shorter = (_: string, value: unknown) => {
    if (Array.isArray(value)) return value.slice(0, PROBE_ITEMS);
    return typeof value === "string" ? clipText(value, chars) : value;
  };
  return rewritten(
    prompt,
    (words) => (words.length > chars ? clipText(words.trim(), chars) : words),
    (args) => JSON.parse(JSON.stringify(args, shorter)),
  );
}

/** For a probe that keeps all the text. */
export function unclipped(prompt: Prompt): Prompt {
  return prompt;
}

/**
 * A prompt of the same size and shape that says nothing, and is quickly answered. The characters of its texts are shuffled
 * past reading, since a provider must not be sent in disguise what it has refused.
 */
export function garbled(prompt: Prompt): Prompt {
  return rewritten(prompt, (words, at) => {
    const noise = shuffled([...words]).join("");
    return at === prompt.messages.length - 1 ? `${noise}\n\n${TINY}` : noise;
  });
}

/** The same order each time, since a search is played back. */
function shuffled(items: string[]): string[] {
  for (let at = items.length - 1, seed = 1; at > 0; at--) {
    seed = (seed * 48_271) % 2_147_483_647;
    const other = seed % (at + 1);
    [items[at], items[other]] = [items[other] as string, items[at] as string];
  }
  return items;
}

function rewritten(
  { systemPrompt, messages }: Prompt,
  rewrite: (words: string, at: number) => string,
  rewriteArguments = (args: ToolCall["arguments"]) => args,
): Prompt {
  const rewriteBlock = (block: Exclude<Message["content"], string>[number], at: number) => {
    if (block.type === "text") return { ...block, text: rewrite(block.text, at) };
    return block.type === "toolCall" ? { ...block, arguments: rewriteArguments(block.arguments) } : block;
  };
  const changed = messages.map(({ content, ...rest }, at) => ({
    ...rest,
    content:
      typeof content === "string" ? rewrite(content, at) : content.map((block) => rewriteBlock(block, at)),
  }));
  return { systemPrompt, messages: frozen(changed as Message[]) };
}
