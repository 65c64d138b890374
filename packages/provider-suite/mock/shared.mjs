// What the four formats have in common: the neutral message, signatures, sizes, and the rules that several share.
import { createHash } from "node:crypto";

const PNG_START = "iVBORw0KGgo";
/** OpenAI's models that refuse a reasoning effort. */
const LACK_EFFORT = {
  none: /^(?:o\d|gpt-5(?:-|$)|gpt-5\.\d-pro|gpt-5\.1-codex|gpt-6-astra)/,
  minimal: /^(?:o\d|gpt-5\.|gpt-5-pro|gpt-6)/,
  low: /^gpt-5(?:\.\d)?-pro/,
  medium: /^gpt-5-pro/,
};

/** A neutral message from parts, each of which has one of `text`, `media`, `thinking` and `call`. */
export function message(role, parts, fields) {
  const read = { role, text: "", images: [], files: [], thinking: [], toolCalls: [], ...fields };
  for (const { text = "", media, thinking, call } of parts) {
    read.text += text;
    if (media) read[media.mimeType.startsWith("image/") ? "images" : "files"].push(measured(media));
    if (thinking) read.thinking.push(thinking);
    if (call) read.toolCalls.push(call);
  }
  return read;
}

function measured(image) {
  if (!image.data.startsWith(PNG_START)) return image;
  const header = Buffer.from(image.data.slice(0, 32), "base64");
  return header.length < 24
    ? image
    : { ...image, width: header.readUInt32BE(16), height: header.readUInt32BE(20) };
}

/** Content that may be a bare string, as a list of blocks. */
export const blocksOf = (content) =>
  typeof content === "string" ? [{ type: "text", text: content }] : (content ?? []);

export function fromDataUrl(url) {
  const [, mimeType = "", data = ""] = /^data:([^;]+);base64,(.*)$/s.exec(url) ?? [];
  return { mimeType, data };
}

/** A signature needs no state to check, so it holds across restarts, and only for this model and content. */
export const sign = (model, content) => createHash("sha256").update(`${model}\n${content}`).digest("base64");

/** Four ASCII characters are a token, and so is any other character. An image costs by its area, up to a cap. */
export function countTokens({ system, messages, tools }) {
  const ofText = (text) => text.length / 4 + text.replace(/\p{ASCII}+/gu, "").length * 0.75;
  const ofImage = ({ width = 1000, height = 1000 }) => Math.min(1600, (width * height) / 750);
  const sizes = messages.flatMap(({ text, thinking, toolCalls, images }) => [
    4 + ofText(text),
    ...thinking.map((thought) => ofText(thought.text)),
    ...toolCalls.map((call) => ofText(call.name + JSON.stringify(call.arguments))),
    ...images.map(ofImage),
  ]);
  return Math.ceil(sizes.reduce((sum, size) => sum + size, ofText(system + JSON.stringify(tools))));
}

export function* pairingFaults(messages) {
  const seen = new Set();
  const waiting = new Set();
  for (const { role, toolCallId, toolCalls } of messages) {
    if (role !== "tool" && waiting.size > 0) break;
    if (role === "tool" && !waiting.delete(toolCallId)) yield `Tool result ${toolCallId} has no call`;
    for (const { id } of toolCalls) {
      if (!id) yield "A tool call has no id";
      if (seen.has(id)) yield `Tool call id ${id} is not unique`;
      seen.add(id);
      waiting.add(id);
    }
  }
  if (waiting.size > 0) yield `Tool call ${[...waiting][0]} has no result`;
  if (messages.length === 0) yield "There are no messages";
}

export function* imageFaults(messages, { types, most }) {
  const images = messages.flatMap((message) => message.images);
  if (images.length > most) yield `A request may hold at most ${most} images`;
  for (const { mimeType, data } of images) {
    if (!types.includes(mimeType.slice("image/".length)))
      yield `Images of type ${mimeType} are not supported`;
    if (!/^[A-Za-z0-9+/]+={0,2}$/.test(data)) yield "An image is not valid base64";
  }
}

/** The rules of both of OpenAI's formats. */
export function* openAiFaults({ body, model, messages, tools }) {
  const effort = body.reasoning_effort ?? body.reasoning?.effort;
  if (LACK_EFFORT[effort]?.test(model))
    yield `Unsupported value: '${effort}' is not supported with the '${model}' model.`;
  if (body.prompt_cache_key?.length > 64) yield "Invalid 'prompt_cache_key': the most is 64 characters";
  yield* imageFaults(messages, { types: ["png", "jpeg", "gif", "webp"], most: 1500 });
  for (const { name } of [...tools, ...messages.flatMap((message) => message.toolCalls)]) {
    if (!/^[\w-]{1,64}$/.test(name)) yield `Invalid function name '${name}'`;
  }
  for (const { name, parameters, strict } of tools.filter((tool) => tool.parameters)) {
    const invalid = `Invalid schema for function '${name}'`;
    if (parameters.type !== "object") yield `${invalid}: it must be of type "object"`;
    if (!parameters.properties) yield `${invalid}: object schema missing properties`;
    const banned = ["oneOf", "anyOf", "allOf", "enum", "not"].find((keyword) => keyword in parameters);
    if (banned) yield `${invalid}: it may not have '${banned}' at the top level`;
    for (const schema of subschemas(parameters)) {
      if (schema.type === "array" && !schema.items) yield `${invalid}: array schema missing items`;
      if (!strict || schema.type !== "object") continue;
      const optional = Object.keys(schema.properties ?? {}).some((key) => !schema.required?.includes(key));
      if (optional || schema.additionalProperties !== false)
        yield `${invalid}: a strict object is closed and all required`;
    }
  }
}

export function* subschemas(schema) {
  if (typeof schema !== "object" || schema === null) return;
  yield schema;
  const { properties, $defs, items, anyOf, oneOf, allOf } = schema;
  const children = [Object.values(properties ?? {}), Object.values($defs ?? {}), items, anyOf, oneOf, allOf];
  for (const child of children.flat()) yield* subschemas(child);
}

export function openAiError(status, message, code = null) {
  const type = status >= 500 ? "server_error" : status === 429 ? "tokens" : "invalid_request_error";
  return { error: { message, type, param: null, code } };
}

/** A server-sent event that is named by its type. */
export const namedEvent = (event) => `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`;
