// The rules of the common providers that every request keeps. They share no code with what makes the requests.
import type { Model, ModelRequest, ToolDeclaration } from "@keelson/core";
import { type AssistantMessage, isJsonObject, type JsonValue, type Message } from "@keelson/session";

const NAME = /^[\w-]{1,64}$/;

/** The rule that a request breaks, if a strict provider would refuse it. */
export function brokenRule(request: ModelRequest): string | undefined {
  for (const rule of brokenRules(request)) return rule;
  return undefined;
}

function* brokenRules({ messages, systemPrompt, model, sessionId, tools = [] }: ModelRequest) {
  if (messages.length === 0) yield "it has no messages";
  if (!isWellFormed([systemPrompt, messages, tools])) yield "it holds a lone surrogate";
  yield* pairingRules(messages, model);
  for (const [index, message] of messages.entries()) {
    yield* contentRules(message, model);
    if (message.role !== "assistant") continue;
    yield* responseRules(message, model);
    if (index === 0) yield "it starts with a response";
    if (messages[index - 1]?.role === "assistant") yield "it has two responses in a row";
  }
  if (messages.at(-1)?.role === "assistant") yield "it ends with a response";
  if (/^\s+$/.test(systemPrompt)) yield "its system prompt is only white space";
  if (!NAME.test(sessionId)) yield "its sessionId does not fit a header and a cache key";
  for (const tool of tools) yield* toolRules(tool);
}

function* pairingRules(messages: readonly Message[], model: Model) {
  const ids = new Set<string>();
  const unanswered = new Set<string>();
  let batchChars = 0;
  for (const message of messages) {
    if (message.role === "toolResult") {
      if (!unanswered.delete(message.toolCallId))
        yield `the result for ${message.toolCallId} has no call, or is its second`;
      for (const text of textsOf(message)) batchChars += text.length;
      if (batchChars > model.contextWindow)
        yield "the results of one batch take over a quarter of the window";
      continue;
    }
    if (unanswered.size > 0) break;
    batchChars = 0;
    for (const block of message.role === "assistant" ? message.content : []) {
      if (block.type !== "toolCall") continue;
      if (block.id === "" || ids.has(block.id)) yield `the call id "${block.id}" is not unique`;
      ids.add(block.id);
      unanswered.add(block.id);
    }
  }
  if (unanswered.size > 0) yield `the call ${[...unanswered][0]} has no result`;
}

function* contentRules(message: Message, model: Model) {
  const { role, content } = message;
  if (content.length === 0) yield `it holds an empty ${role} message`;
  if (textsOf(message).some((text) => text.trim() === "")) yield `it holds blank text in a ${role} message`;
  for (const block of typeof content === "string" ? [] : content) {
    if (block.type !== "image" && block.type !== "file") continue;
    if (block.data === "") yield `it holds an empty ${block.type}`;
    if (block.type === "file" && !model.takesFiles) yield "it holds a file, and the model takes none";
    if (role === "toolResult" && message.isError) yield "an error result holds more than text";
  }
}

function* responseRules(message: AssistantMessage, model: Model) {
  const isOwn = message.provider === model.provider && message.model === model.id;
  if (!["stop", "length", "toolUse"].includes(message.stopReason))
    yield `it holds a response that is ${message.stopReason}`;
  for (const block of message.content) {
    const signed = Object.entries(block).some(([field, value]) => field.endsWith("Signature") && value);
    if (signed && !isOwn) yield "it holds another model's signature";
    if (block.type !== "toolCall") continue;
    if (!NAME.test(block.name)) yield `the name of the call ${block.id} is not a tool's name`;
    if (!isOwn && !/^[\w-]{1,40}$/.test(block.id)) yield `another model's call id "${block.id}" is not plain`;
  }
  if (message.content.at(-1)?.type === "thinking") yield "it holds a response that ends in thinking";
}

function* toolRules({ name, parameters }: ToolDeclaration) {
  const { type, properties, required } = parameters;
  const schema = `the schema of ${name}`;
  if (!NAME.test(name)) yield `"${name}" is not a tool's name`;
  if (type !== "object" || !isJsonObject(properties)) yield `${schema} is not an object with properties`;
  for (const keyword of ["anyOf", "oneOf", "allOf", "not", "enum", "const", "$ref"])
    if (keyword in parameters) yield `${schema} has ${keyword} at its top`;
  for (const field of Array.isArray(required) ? required : [])
    if (!Object.hasOwn(Object(properties), String(field))) yield `${schema} requires ${field}, and lacks it`;
  for (const { type, items, pattern } of schemasIn(parameters)) {
    if ([type].flat().includes("array") && items === undefined) yield `${schema} has an array with no items`;
    if (typeof pattern === "string" && /\\p\{/i.test(pattern))
      yield `${schema} has a pattern that only JavaScript reads`;
  }
}

function* schemasIn(schema: JsonValue | undefined): Generator<ToolDeclaration["parameters"]> {
  if (!isJsonObject(schema)) return;
  yield schema;
  const { properties, $defs, items, additionalProperties, anyOf, oneOf, allOf } = schema;
  const named = [properties, $defs].flatMap((map) => (isJsonObject(map) ? Object.values(map) : []));
  for (const part of [named, items, additionalProperties, anyOf, oneOf, allOf].flat()) yield* schemasIn(part);
}

/** The size of a request's system prompt, text and arguments. */
export function requestTokens({ messages, systemPrompt }: ModelRequest): number {
  return countTokens([systemPrompt, ...messages.flatMap(saidIn)]);
}

/** A message's text and the arguments of its calls. */
function saidIn(message: Message): string[] {
  const calls =
    typeof message.content === "string" ? [] : message.content.filter((block) => block.type === "toolCall");
  return [...textsOf(message), ...calls.map((call) => JSON.stringify(call.arguments))];
}

/** Four characters are a token, except that one of Chinese, Japanese or Korean is a token by itself. */
export function countTokens(texts: readonly string[]): number {
  let quarters = 0;
  for (const text of texts) quarters += 4 * text.length - 3 * text.replace(/[\u3000-\ud7ff]+/g, "").length;
  return Math.ceil(quarters / 4);
}

function textsOf({ content }: Message): string[] {
  if (typeof content === "string") return [content];
  return content.flatMap((block) => (block.type === "text" ? block.text : []));
}

function isWellFormed(data: unknown): boolean {
  if (typeof data === "string") return data.isWellFormed();
  if (typeof data !== "object" || data === null) return true;
  return Object.keys(data).every(isWellFormed) && Object.values(data).every(isWellFormed);
}
