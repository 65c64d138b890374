// Anthropic's Messages API. The rules are from its reference, its guides to vision, tool use and thinking, and its errors.
import { blocksOf, imageFaults, message, namedEvent, sign } from "./shared.mjs";

const FINISHES = { stop: "end_turn", length: "max_tokens", toolUse: "tool_use", filtered: "refusal" };
/** The models that refuse a type of thinking. */
const LACK_THINKING = {
  disabled: /claude-(?:fable|(?:opus|sonnet)-5-[5-9])/,
  enabled: /claude-(?:fable|opus-4-[78]|\w+-5\b)/,
  adaptive: /claude-\w+-4-[0-5]\b/,
};
const ERRORS = {
  401: "authentication_error",
  403: "permission_error",
  404: "not_found_error",
  413: "request_too_large",
  429: "rate_limit_error",
  529: "overloaded_error",
};

function partOf({ type, text, source, thinking, signature, id, name, input }) {
  if (source) return { media: { mimeType: source.media_type ?? "", data: source.data ?? "" } };
  if (type === "thinking") return { thinking: { text: thinking, signature } };
  return type === "tool_use" ? { call: { id, name, arguments: input } } : { text };
}

function readMessage({ role, content }) {
  const blocks = blocksOf(content);
  const results = blocks
    .filter((block) => block.type === "tool_result")
    .map(({ content, tool_use_id, is_error = false }) =>
      message("tool", blocksOf(content).map(partOf), { toolCallId: tool_use_id, isError: is_error }),
    );
  const onlyResults = results.length > 0 && results.length === blocks.length;
  return onlyResults ? results : [...results, message(role, blocks.map(partOf))];
}

function* blockFaults(block, model) {
  const { type } = block;
  if (type === "text" && !block.text.trim()) yield "text content blocks must contain non-whitespace text";
  if (type === "tool_use" && !/^[\w-]+$/.test(block.id))
    yield "tool_use.id: String should match '^[a-zA-Z0-9_-]+$'";
  if (type === "tool_use" && block.input?.constructor !== Object)
    yield "tool_use.input: Input should be an object";
  if (type === "thinking" && block.signature !== sign(model, block.thinking))
    yield "Invalid `signature` in `thinking` block";
  if (type !== "tool_result") return;
  const inner = block.content ? blocksOf(block.content) : [];
  for (const part of inner) yield* blockFaults(part, model);
  if (block.is_error && inner.length === 0)
    yield "tool_result: content cannot be empty if `is_error` is true";
  if (block.is_error && inner.some((part) => part.type !== "text")) {
    yield "tool_result: all content must be type `text` if `is_error` is true";
  }
}

function* faults({ body, bytes, model, messages, tools }) {
  if (bytes > 32 * 2 ** 20)
    yield { status: 413, message: "Request exceeds the maximum allowed number of bytes" };
  if (!(body.max_tokens >= 1)) yield "max_tokens: Input should be at least 1";
  if (messages.at(-1).role === "assistant") yield "The conversation must end with a user message";
  if (messages.some(({ text }) => !text.isWellFormed()))
    yield "The request body is not valid JSON: lone surrogate";
  for (const block of body.system ? blocksOf(body.system) : []) yield* blockFaults(block, model);
  for (const { role, content, output_config } of body.messages) {
    const types = blocksOf(content).map((block) => block.type);
    if (types.length === 0 && !output_config) yield "all messages must have non-empty content";
    if (types.lastIndexOf("tool_result") >= types.filter((type) => type === "tool_result").length) {
      yield "`tool_result` blocks must come first in their message";
    }
    if (role === "assistant" && types.at(-1) === "thinking")
      yield "The final block in an assistant message cannot be `thinking`";
    for (const block of blocksOf(content)) yield* blockFaults(block, model);
  }

  yield* imageFaults(messages, { types: ["png", "jpeg", "gif", "webp"], most: 100 });
  const images = messages.flatMap((message) => message.images);
  const [side, scope] = images.length > 20 ? [2000, " for many-image requests"] : [8000, ""];
  for (const { width, height, data, mimeType } of images) {
    if (width > side || height > side)
      yield `At least one of the image dimensions exceed max allowed size${scope}: ${side} pixels`;
    if (data.length > 10 * 2 ** 20) yield "image exceeds 10 MB maximum";
    if (width && mimeType !== "image/png") yield `Image does not match the provided media type ${mimeType}`;
  }

  for (const { name, parameters } of tools) {
    if (!/^[\w-]{1,128}$/.test(name)) yield "tools.name: String should match '^[a-zA-Z0-9_-]{1,128}$'";
    if (parameters?.type !== "object") yield "tools.input_schema.type: Input should be 'object'";
    if (parameters.oneOf || parameters.anyOf || parameters.allOf) {
      yield "input_schema does not support oneOf, allOf, or anyOf at the top level";
    }
  }

  const { type = "disabled", budget_tokens: budget } = body.thinking ?? {};
  if (body.thinking && LACK_THINKING[type]?.test(model))
    yield `"thinking.type.${type}" is not supported for this model.`;
  if (type === "enabled" && !(budget >= 1024)) yield "thinking.budget_tokens: Input should be at least 1024";
  if (budget >= body.max_tokens) yield "`max_tokens` must be greater than `thinking.budget_tokens`";
  if (type !== "disabled" && (body.temperature ?? 1) !== 1)
    yield "`temperature` may only be 1 when thinking is on";
  const marked = [body.system, body.tools, ...body.messages.map(({ content }) => content)].flat();
  if (marked.filter((block) => block?.cache_control).length > 4)
    yield "At most 4 blocks may have cache_control";
}

export const anthropic = {
  path: /\/v1\/messages$/,
  event: namedEvent,
  keepAlive: namedEvent({ type: "ping" }),
  faults,

  errorBody: (status, message) => ({
    type: "error",
    error: { type: ERRORS[status] ?? (status >= 500 ? "api_error" : "invalid_request_error"), message },
  }),

  overflow({ tokens, maxTokens }, window) {
    if (tokens > window) return `prompt is too long: ${tokens} tokens > ${window} maximum`;
    const sum = `${tokens} + ${maxTokens} > ${window}`;
    return tokens + maxTokens > window && `input length and \`max_tokens\` exceed context limit: ${sum}`;
  },

  read: ({ model, system, messages, tools = [], max_tokens }) => ({
    model,
    maxTokens: max_tokens,
    system: message("system", blocksOf(system)).text,
    tools: tools.map(({ name, input_schema }) => ({ name, parameters: input_schema })),
    messages: messages.filter(({ role }) => role !== "system").flatMap(readMessage),
  }),

  writer({ model }, { input, cacheRead, cacheWrite, raw }, { id }) {
    const grow = ({ index }, delta) => ({ type: "content_block_delta", index, delta });
    const usage = {
      input_tokens: input,
      cache_read_input_tokens: cacheRead,
      cache_creation_input_tokens: cacheWrite,
      output_tokens: 0,
      ...raw,
    };
    return {
      start: () => ({
        type: "message_start",
        message: {
          id: `msg_${id}`,
          type: "message",
          role: "assistant",
          model,
          content: [],
          stop_reason: null,
          usage,
        },
      }),
      open: ({ type, id, name, index }) => ({
        type: "content_block_start",
        index,
        content_block: type === "call" ? { type: "tool_use", id, name, input: {} } : { type, [type]: "" },
      }),
      delta: (block, text) =>
        grow(
          block,
          block.type === "call"
            ? { type: "input_json_delta", partial_json: text }
            : { type: `${block.type}_delta`, [block.type]: text },
        ),
      close: (block) => [
        ...(block.type === "thinking"
          ? [grow(block, { type: "signature_delta", signature: block.signature ?? sign(model, block.sent) })]
          : []),
        { type: "content_block_stop", index: block.index },
      ],
      error: (error) => ({ type: "error", error }),
      end: (finish, output_tokens) => [
        {
          type: "message_delta",
          delta: { stop_reason: FINISHES[finish] ?? finish },
          usage: { output_tokens },
        },
        { type: "message_stop" },
      ],
    };
  },
};
