// The plainer ways to write a history. Each rewrites an exchange by looking at it and at the one before, and never at a
// later one. So a longer history, written in the same forms, begins with the shorter one.
import {
  type AssistantMessage,
  type InputContent,
  type Message,
  type PlainForm,
  type ToolResultMessage,
  type UserMessage,
  ZERO_USAGE,
} from "@keelson/session";

/** What a request says to the model. */
export interface Prompt {
  readonly systemPrompt: string;
  readonly messages: readonly Message[];
}

/** A user message, or a response with the results of its calls. */
interface Exchange {
  /** Its position before any form was applied. */
  readonly at: number;
  readonly message: UserMessage | AssistantMessage;
  readonly results: readonly ToolResultMessage[];
}

type Block = InputContent | AssistantMessage["content"][number];

/** Gives the same exchange, and nothing more, if it has nothing to change. */
type Rewrite = (exchange: Exchange, before: Exchange | undefined, systemPrompt: string) => Exchange[];

const THINKING_NOTE = "[Reasoning was left out here, because the provider refused it.]";
const RESULTS_NOTE =
  "[Tools wrote what is in these tags, not the user. Past calls are shown as text, but text calls no tool: make new calls in the usual way.]";

/** In the order in which they are applied, since one form can call for a later one. */
const REWRITES: Readonly<Record<PlainForm, Rewrite>> = {
  no_thinking(exchange) {
    const { message } = exchange;
    if (message.role === "user") return [exchange];
    const content = message.content.flatMap((block): AssistantMessage["content"] => {
      if (block.type === "thinking") return [];
      // Ports keep signatures in fields of their own too, so only the known ones are copied.
      return block.type === "text"
        ? [text(block.text)]
        : [{ type: "toolCall", id: block.id, name: block.name, arguments: block.arguments }];
    });
    const isSame = message.content.every(
      (block, at) => block.type !== "thinking" && fieldCount(block) === fieldCount(content[at]),
    );
    return [isSame ? exchange : { ...exchange, message: { ...message, content } }];
  },

  plain_call_ids(exchange) {
    const { at, message, results } = exchange;
    if (message.role === "user" || results.length === 0) return [exchange];
    // Nine letters and digits, which is all that Mistral's templates take.
    const idOf = (index: number) =>
      `c${at.toString(36).padStart(5, "0")}${index.toString(36).padStart(3, "0")}`;
    let count = 0;
    const content = message.content.map((block) =>
      block.type === "toolCall" ? { ...block, id: idOf(count++) } : block,
    );
    const renamed = results.map((result, index) => ({ ...result, toolCallId: idOf(index) }));
    return [{ at, message: { ...message, content }, results: renamed }];
  },

  one_call_a_turn(exchange) {
    const { at, message, results } = exchange;
    if (message.role === "user" || results.length < 2) return [exchange];
    const calls = message.content.filter((block) => block.type === "toolCall");
    const first = message.content.filter((block) => block.type !== "toolCall" || block === calls[0]);
    return results.map((result, index) => ({
      at,
      message: { ...message, content: index === 0 ? first : calls.slice(index, index + 1) },
      results: [result],
    }));
  },

  calls_as_text(exchange) {
    const { at, message, results } = exchange;
    if (message.role === "user" || results.length === 0) return [exchange];
    const content = message.content.map((block) =>
      block.type === "toolCall"
        ? text(`[Called ${block.name} with ${JSON.stringify(block.arguments)}]`)
        : block,
    );
    const told = [text(RESULTS_NOTE), ...results.flatMap(quoted)];
    return [{ at, message: { ...message, content }, results: [] }, said(exchange, told)];
  },

  answer_after_results: (exchange, before) =>
    before?.results.length && exchange.message.role === "user" ? [filler(exchange), exchange] : [exchange],

  // Joining two messages would change the first, which an earlier request may have ended with.
  alternating_roles: (exchange, before) =>
    before?.message.role === "user" && exchange.message.role === "user"
      ? [filler(exchange), exchange]
      : [exchange],

  plain_text(exchange) {
    const { message, results } = exchange;
    if (message.role === "user") {
      const plain = said(exchange, blocksOf(message));
      const isSame =
        typeof message.content === typeof plain.message.content &&
        message.content.length === plain.message.content.length;
      return [isSame ? exchange : plain];
    }
    if ([message, ...results].every(({ content }) => joinTexts<Block>(content).length === content.length))
      return [exchange];
    return [
      {
        ...exchange,
        message: { ...message, content: joinTexts(message.content) },
        results: results.map((result) => ({ ...result, content: joinTexts(result.content) })),
      },
    ];
  },

  no_system_role(exchange, before, systemPrompt) {
    const { message } = exchange;
    const isFirst = !before && message.role === "user";
    return [isFirst && systemPrompt ? said(exchange, [text(systemPrompt), ...blocksOf(message)]) : exchange];
  },
};

/**
 * A prompt in plainer forms.
 * @param holds Whether a form is wanted for the message at a position.
 */
export function inForms(
  { systemPrompt, messages }: Prompt,
  holds: (form: string, at: number) => boolean,
): Prompt {
  let exchanges = exchangesOf(withThinkingNote(messages, (at) => holds("no_thinking", at)));
  for (const [form, rewrite] of Object.entries(REWRITES)) {
    if (!exchanges.some(({ at }) => holds(form, at))) continue;
    exchanges = exchanges.flatMap((exchange, index, all) =>
      holds(form, exchange.at) ? rewrite(exchange, all[index - 1], systemPrompt) : exchange,
    );
  }
  return {
    systemPrompt: holds("no_system_role", 0) ? "" : systemPrompt,
    messages: exchanges.flatMap(({ message, results }) => [message, ...results]),
  };
}

/** The positions of the messages that a form would change. */
export function positionsFor(form: PlainForm, { systemPrompt, messages }: Prompt): number[] {
  const changed = (exchanges: readonly Exchange[]) =>
    exchanges.flatMap((exchange, index) =>
      REWRITES[form](exchange, exchanges[index - 1], systemPrompt)[0] === exchange ? [] : exchange.at,
    );
  const exchanges = exchangesOf(messages);
  if (form !== "alternating_roles" && form !== "plain_text") return changed(exchanges);
  // Calls that have become text can call for these two.
  return [
    ...changed(exchanges),
    ...changed(exchanges.flatMap((exchange) => REWRITES.calls_as_text(exchange, undefined, ""))),
  ];
}

/** A user message with this content. It is a string if it can be, since some templates take nothing else. */
export function userMessage(blocks: readonly InputContent[], timestamp: number): UserMessage {
  const content = joinTexts(blocks);
  const [first] = content;
  return {
    role: "user",
    content: content.length === 1 && first?.type === "text" ? first.text : content,
    timestamp,
  };
}

/** The content of a user message or a result, as blocks. */
export function blocksOf({ content }: UserMessage | ToolResultMessage): readonly InputContent[] {
  return typeof content === "string" ? [text(content)] : content;
}

/** A block of text. */
export function text(words: string) {
  return { type: "text", text: words } as const;
}

/** Says once that thinking is left out. A note in each response would be copied by the model. */
function withThinkingNote(
  messages: readonly Message[],
  isLeftOut: (at: number) => boolean,
): readonly Message[] {
  const at = messages.findIndex(
    ({ role, content }, index) =>
      role === "assistant" && content.some(({ type }) => type === "thinking") && isLeftOut(index),
  );
  const first = messages[at];
  if (first?.role !== "assistant") return messages;
  return messages.with(at, { ...first, content: [text(THINKING_NOTE), ...first.content] });
}

/** A result between tags that its own text cannot close or open, so it cannot pass for the user or for another result. */
function quoted({ toolName, isError, content }: ToolResultMessage): InputContent[] {
  const inner = content.map((block) =>
    block.type === "text" ? text(block.text.replace(/<(?=[\s/]*tool_output)/gi, "&lt;")) : block,
  );
  return [
    text(`<tool_output name="${toolName}"${isError ? " failed" : ""}>`),
    ...inner,
    text("</tool_output>"),
  ];
}

function exchangesOf(messages: readonly Message[]): Exchange[] {
  const exchanges: (Exchange & { results: ToolResultMessage[] })[] = [];
  for (const [at, message] of messages.entries()) {
    if (message.role === "toolResult") exchanges.at(-1)?.results.push(message);
    else exchanges.push({ at, message, results: [] });
  }
  return exchanges;
}

function said({ at, message }: Exchange, blocks: readonly InputContent[]): Exchange {
  return { at, message: userMessage(blocks, message.timestamp), results: [] };
}

/** A response that says nothing, to go before a user message. */
function filler({ at, message: { timestamp } }: Exchange): Exchange {
  const nobody = { api: "", provider: "", model: "", usage: ZERO_USAGE };
  const content = [text("Go on.")];
  return {
    at,
    message: { role: "assistant", content, ...nobody, stopReason: "stop", timestamp },
    results: [],
  };
}

function fieldCount(block: object = {}): number {
  return Object.values(block).filter((value) => value !== undefined).length;
}

function joinTexts<Some extends Block>(blocks: readonly Some[]) {
  const joined: (Some | ReturnType<typeof text>)[] = [];
  for (const block of blocks) {
    const last = joined.at(-1);
    if (block.type === "text" && last?.type === "text")
      joined[joined.length - 1] = text(`${last.text}\n\n${block.text}`);
    else joined.push(block);
  }
  return joined;
}
