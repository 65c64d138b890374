// Rules of a wire format that the libraries break. Each repair depends only on the model and on the message that it
// changes, so a repaired request still extends the one before. A body is parsed only if some repair may apply to it.
import type { Model } from "@keelson/core";
import type { Message } from "@keelson/session";
import { parseJson } from "./events.ts";
import type { Call, Format } from "./seen.ts";

/** The fields that are repaired, of all formats. */
interface Body {
  contents?: { parts?: { functionCall?: object; thoughtSignature?: string }[] }[];
  generationConfig?: { thinkingConfig?: { thinkingBudget?: number; thinkingLevel?: string } };
  messages?: ChatMessage[];
  input?: { id?: string }[];
  reasoning_effort?: string;
  reasoning?: { effort?: string };
  max_tokens?: number;
  max_output_tokens?: number;
  thinking?: { type: string; budget_tokens?: number };
}

interface ChatMessage {
  role: string;
  content?: unknown;
  tool_calls?: { id: string; extra_content?: object }[];
  reasoning_content?: unknown;
  reasoning_details?: unknown;
  reasoning_opaque?: unknown;
}

/** A repair that a request may need, or nothing if it cannot need it. */
type Repair = ((body: Body) => void) | false;

const REPAIRS: Record<Format, readonly ((text: string, call: Call) => Repair)[]> = {
  gemini: [signGeminiCalls, leastGeminiThinking],
  chat: [signChatCalls, leastEffort, answerResults, dropMistralReasoning],
  anthropic: [fitThinkingBudget],
  responses: [leastEffort, leastOutputLimit, separateMessageIds],
};

/** What Google documents as the signature of a call that Gemini did not make. */
const NOT_GEMINIS_CALL = "skip_thought_signature_validator";
const LEAST_GEMINI_BUDGET = 128;
const LEAST_CLAUDE_BUDGET = 1024;
const LEAST_RESPONSES_OUTPUT = 16;
/** OpenAI's models, the efforts that they refuse, and the next one up that they take. */
const LACKING_EFFORTS = [
  { models: /^gpt-5-pro/, refused: ["none", "minimal", "low", "medium"], taken: "high" },
  { models: /^gpt-5\.\d+-pro/, refused: ["none", "minimal", "low"], taken: "medium" },
  { models: /^(?:o\d|gpt-5\.1-codex)/, refused: ["none", "minimal"], taken: "low" },
  { models: /^gpt-5\./, refused: ["minimal"], taken: "low" },
];

/** The JSON body to send in place of `text`, if it may need repair. */
export function repairRequest(format: Format, text: string, call: Call): string | undefined {
  const repairs = REPAIRS[format].flatMap((repair) => repair(text, call) || []);
  const body = repairs.length > 0 ? parseJson<Body>(text) : undefined;
  if (!body) return undefined;
  for (const repair of repairs) repair(body);
  return JSON.stringify(body);
}

/** Gemini 3 and later, under a version or an alias such as `gemini-flash-latest`. */
function isNewGemini({ id }: Model): boolean {
  return /gemini-(?!(?:live-|robotics-er-)?[12]\.|exp-)/i.test(id);
}

function isMistral({ id }: Model): boolean {
  return /(?:mi|mini|magi|dev|code)stral|[mp]ixtral/i.test(id);
}

function alwaysThinks(model: Model): boolean {
  return isNewGemini(model) || /gemini-2\.5-pro/i.test(model.id);
}

/** Only some new Geminis take the level `MINIMAL`. The rest take `LOW`, which those that draw images do not. */
function takesMinimal(model: Model & { thinkingLevelMap?: { minimal?: string | null } }): boolean {
  const stated = model.thinkingLevelMap?.minimal;
  return stated === undefined
    ? /gemini-3(?:\.[0-6])?-flash|flash-(?:lite|image)/i.test(model.id)
    : stated !== null;
}

/** A new Gemini wants a signature on the first call of each response. */
function signGeminiCalls(_text: string, call: Call): Repair {
  if (!isNewGemini(call.model)) return false;
  const isUnsigned = (message: Message) => {
    const first = message.role === "assistant" && message.content.find((block) => block.type === "toolCall");
    return first && !first.thoughtSignature;
  };
  if (!call.messages?.some(isUnsigned)) return false;
  return ({ contents = [] }) => {
    for (const { parts } of contents) {
      const first = parts?.find((part) => part.functionCall);
      if (first) first.thoughtSignature ??= NOT_GEMINIS_CALL;
    }
  };
}

/** In the chat format, the signature is a field of the call that most libraries do not know. */
function signChatCalls(text: string, call: Call): Repair {
  const signatures = new Map<string, string>();
  for (const message of call.messages ?? []) {
    if (message.role !== "assistant") continue;
    for (const block of message.content) {
      // What a library stores there by itself is JSON, and it sends that back by itself.
      if (block.type === "toolCall" && block.thoughtSignature && !block.thoughtSignature.startsWith("{"))
        signatures.set(block.id, block.thoughtSignature);
    }
  }
  const required = isNewGemini(call.model);
  if ((signatures.size === 0 && !required) || !text.includes('"tool_calls"')) return false;
  return ({ messages = [] }) => {
    for (const { tool_calls, reasoning_details, reasoning_opaque } of messages) {
      // Gateways carry the signature in these.
      const standIn = required && !reasoning_details && !reasoning_opaque ? NOT_GEMINIS_CALL : undefined;
      tool_calls?.forEach((sent, index) => {
        const signature = signatures.get(sent.id) ?? (index === 0 ? standIn : undefined);
        if (signature) sent.extra_content ??= { google: { thought_signature: signature } };
      });
    }
  };
}

/** Where thinking cannot be turned off, "off" means as little as the model allows. */
function leastGeminiThinking(text: string, { model }: Call): Repair {
  const asked = takesMinimal(model) ? /"thinkingBudget":0/ : /"thinkingBudget":0|"thinkingLevel":"minimal"/i;
  if (!alwaysThinks(model) || !asked.test(text)) return false;
  return ({ generationConfig: config }) => {
    if (!config?.thinkingConfig || !asked.test(JSON.stringify(config.thinkingConfig))) return;
    const { thinkingBudget: _budget, ...rest } = config.thinkingConfig;
    config.thinkingConfig = isNewGemini(model)
      ? { ...rest, thinkingLevel: takesMinimal(model) ? "MINIMAL" : "LOW" }
      : { ...rest, thinkingBudget: LEAST_GEMINI_BUDGET };
  };
}

/** The libraries do not know all the efforts that a model lacks, so even the default level can be refused. */
function leastEffort(text: string, { model }: Call): Repair {
  const { refused = [], taken } = alwaysThinks(model)
    ? { refused: ["none"], taken: "low" }
    : (LACKING_EFFORTS.find(({ models }) => models.test(model.id)) ?? {});
  if (!refused.some((effort) => text.includes(`effort":"${effort}"`))) return false;
  return (body) => {
    if (refused.includes(body.reasoning_effort ?? "")) body.reasoning_effort = taken;
    if (body.reasoning && refused.includes(body.reasoning.effort ?? "")) body.reasoning.effort = taken;
  };
}

/** Mistral's older servers and chat templates take only the assistant's turn after a tool's result. */
function answerResults(_text: string, { model, messages = [] }: Call): Repair {
  if (!isMistral(model)) return false;
  // The format has no images in a result, so the libraries send them as a user message.
  const userFollows = messages.some(
    (message, index) =>
      message.role === "toolResult" &&
      (messages[index + 1]?.role === "user" || message.content.some(({ type }) => type !== "text")),
  );
  if (!userFollows) return false;
  return (body) => {
    body.messages = body.messages?.flatMap((message, index, all) =>
      message.role === "user" && all[index - 1]?.role === "tool"
        ? [{ role: "assistant", content: "(results received)" }, message]
        : [message],
    );
  };
}

/** Mistral refuses a field that it does not have, and the libraries send past reasoning in this one. */
function dropMistralReasoning(text: string, { model }: Call): Repair {
  if (!isMistral(model) || !text.includes('"reasoning_content":')) return false;
  return ({ messages = [] }) => {
    for (const message of messages) message.reasoning_content = undefined;
  };
}

/** Claude's thinking budget has a least size, and must be below the output limit, which may have been cut to fit. */
function fitThinkingBudget(text: string, { model, options }: Call): Repair {
  // The AI SDK adds the budget to the limit, which can take a request past its window.
  const most = Math.max(model.maxTokens, options.maxTokens ?? 0);
  // A call's arguments may have fields of these names too, so this errs towards a look.
  const figures = (field: RegExp) => Array.from(text.matchAll(field), ([, digits]) => Number(digits));
  const budgets = figures(/"budget_tokens":(\d+)/g);
  const limits = budgets.length > 0 ? figures(/"max_tokens":(\d+)/g) : [];
  const misfits = (budget: number, limit: number) =>
    budget < LEAST_CLAUDE_BUDGET || budget >= limit || limit > most;
  if (!budgets.some((budget) => limits.some((limit) => misfits(budget, limit)))) return false;
  return (body) => {
    const { thinking, max_tokens: asked = 0 } = body;
    if (thinking?.budget_tokens === undefined) return;
    const limit = Math.min(asked, most);
    body.max_tokens = limit;
    if (!misfits(thinking.budget_tokens, limit)) return;
    const budget = Math.max(LEAST_CLAUDE_BUDGET, Math.floor(limit / 2));
    body.thinking = budget < limit ? { ...thinking, budget_tokens: budget } : { type: "disabled" };
  };
}

function leastOutputLimit(_text: string, { model, options }: Call): Repair {
  if ((options.maxTokens ?? model.maxTokens) >= LEAST_RESPONSES_OUTPUT) return false;
  return (body) => {
    body.max_output_tokens &&= Math.max(body.max_output_tokens, LEAST_RESPONSES_OUTPUT);
  };
}

/** pi-ai makes up one id for all the blocks of another model's response, and OpenAI refuses an id that comes twice. */
function separateMessageIds(text: string): Repair {
  const madeUp = text.match(/"id":"msg_\d+"/g) ?? [];
  if (new Set(madeUp).size === madeUp.length) return false;
  return ({ input = [] }) => {
    const taken = new Set<string>();
    for (const [index, item] of input.entries()) {
      if (item.id && taken.has(item.id)) item.id += `_${index}`;
      if (item.id) taken.add(item.id);
    }
  };
}
